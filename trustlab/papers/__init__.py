"""The two papers, each a plugin with its tasks, presets, figures and commands."""
