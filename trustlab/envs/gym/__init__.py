"""Any Gymnasium environment, stepped for all the runs of a pack at once."""
