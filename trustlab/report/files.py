from trustlab.report.build import Files as Files  # FORWARD
