"""The one error that a user is expected to meet."""


class InputError(ValueError):
    """Something that the user gave can't be used. The message says what, where and what to do."""
