"""The errors and warnings that a user is expected to meet."""


class InputError(ValueError):
    """Something that the user gave can't be used. The message says what, where and what to do.

    Example:
        >>> import trustlab
        >>> try:
        ...     trustlab.load("absent", workspace=".")
        ... except InputError as error:
        ...     print("Sorry:", error)
        Sorry: ... has no sweep "absent"
    """


class SweepError(RuntimeError):
    """A sweep could not go on, such as on a full disk. What was stored until then is kept.

    Example:
        Running the same spec again, once the cause is gone, trains only what is missing.

        >>> import trustlab
        >>> def run_or_explain(spec):
        ...     try:
        ...         return trustlab.run(spec)
        ...     except SweepError as error:
        ...         print(f"Stopped: {error}")
    """


class Notice(UserWarning):
    """Something that the user should know, but that stops nothing. The command line prints each once."""
