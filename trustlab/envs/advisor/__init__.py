"""Public import paths of the advisor task."""
