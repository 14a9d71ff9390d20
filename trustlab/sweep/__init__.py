"""Packing, the Tune driver, studies and job submission."""
