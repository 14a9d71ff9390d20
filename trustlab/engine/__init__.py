"""Everything that algorithms have in common, once: running their code fast, experience, state and
policies."""
