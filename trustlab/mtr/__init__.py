"""Public import paths of the Monitor–Trust–Regulator loop."""
