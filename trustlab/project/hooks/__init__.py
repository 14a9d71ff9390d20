"""On the path of a swept Python program."""
