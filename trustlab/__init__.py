"""Seed and hyperparameter sweeps for reinforcement learning."""
