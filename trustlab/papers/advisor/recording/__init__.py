"""Having language models answer questions, to make the file that `env.records` reads."""
