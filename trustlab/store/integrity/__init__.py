"""Noticing damaged files, and telling trustlab's files from the user's."""
