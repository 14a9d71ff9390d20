"""Public import paths of environments and wrappers."""
