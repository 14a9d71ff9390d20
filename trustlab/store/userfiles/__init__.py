"""The user's code and data in a sweep: stored by digest, loaded again, and free of secrets."""
