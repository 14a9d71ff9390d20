"""The built-in tasks, stepped for many runs at once."""
