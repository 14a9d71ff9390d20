"""What a sweep asks for: settings, presets, loading, and expansion into runs."""
