"""Whether the presets learn the standard first tasks, beside Stable-Baselines3."""
