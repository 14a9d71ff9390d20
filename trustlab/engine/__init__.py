"""What all algorithms have in common: running their code fast, experience, state and stored policies."""
