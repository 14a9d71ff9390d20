"""What is stored for one run. A worker needs nothing else of the sweep's folder."""
