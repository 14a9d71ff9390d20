"""Intervals, tests and stopping rules: arrays in, numbers out."""
