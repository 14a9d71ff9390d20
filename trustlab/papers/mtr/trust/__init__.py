"""Monitors, trust estimators and regulators: arrays in, arrays out."""
