"""The advisor task of Ancone and Chen: keep your own answer, or take advice of unknown reliability."""
