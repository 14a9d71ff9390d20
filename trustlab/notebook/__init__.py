"""Sweeps from Python, and in a notebook: what they give back, and code that was defined in a cell."""
