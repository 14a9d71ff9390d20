"""Reading stored results: a run's score, what that score means, and what a study found."""
