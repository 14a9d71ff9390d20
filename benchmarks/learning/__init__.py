"""Whether the presets learn the standard first tasks, beside Stable-Baselines3."""

EPISODES = 20
"""Behind each score, on both sides."""
