"""The errors that a user is expected to meet. Each message says what, where and what to do."""


class InputError(ValueError):
    """Something that the user gave can't be used."""


class SweepError(RuntimeError):
    """A sweep could not go on, such as on a full disk. What was stored until then is kept."""


class Notice(UserWarning):
    """Something that the user should know, but that stops nothing. The command line prints each once."""
