"""The user's files: a snapshot of them for a sweep, a private view of that for each run, and what it read."""
