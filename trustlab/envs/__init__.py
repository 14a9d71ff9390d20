"""Tasks to learn, stepped for many runs at once."""
