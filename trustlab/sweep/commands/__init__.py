"""What the commands other than `run` do. `trustlab.cli` parses their arguments."""
