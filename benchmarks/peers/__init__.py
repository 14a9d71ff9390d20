"""Other implementations at the same work, each run as a process of its own."""
