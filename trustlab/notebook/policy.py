from trustlab.notebook.sweep import StoredPolicy as StoredPolicy  # FORWARD
