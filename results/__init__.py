"""What the bundled sweeps showed: per-seed summaries, the papers' claims, and the tables made from both."""
