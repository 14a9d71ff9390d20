"""Which of a program's processes prints a line, and whether the program catches SIGTERM.

Both are noted in the file that TRUSTLAB_LOGGED names.
"""

from __future__ import annotations

import os
import sys

from . import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK", "SLURM_PROCID")
_LONGEST_LINE = 100_000
_path = os.environ.get("TRUSTLAB_LOGGED", "")


def note(event: str, *details: Any) -> None:
    """Appends an event in one write, so that the notes of several processes don't mix."""
    import json

    line = json.dumps([event, _identity()[0] or 0, *details]) + "\n"
    try:
        descriptor = os.open(_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    except FileNotFoundError:  # The run is over.
        return
    try:
        os.write(descriptor, line.encode())
    finally:
        os.close(descriptor)


def _identity() -> tuple[int | None, str]:
    """This process's rank, and its name if `multiprocessing` started it."""
    group = sys.modules.get("torch.distributed")
    if group and hasattr(group, "get_rank") and group.is_initialized():
        return group.get_rank(), ""
    parent = getattr(sys.modules.get("multiprocessing.process"), "_parent_process", None)
    name = sys.modules["multiprocessing.process"].current_process().name if parent else ""
    for variable in _RANKS:
        if os.environ.get(variable, "").isdecimal():
            return int(os.environ[variable]), name
    return None, name


def _attribute_lines(stream: Any) -> None:
    """Processes share one pipe, so each of several says which lines are its own, and writes them whole."""
    write, begun, whole = stream.write, "", False

    def attributing(text: str) -> int:
        nonlocal begun, whole
        if not isinstance(text, str):
            return write(text)
        if not (begun or whole) and _identity() != (None, ""):
            whole = True
            stream.reconfigure(line_buffering=True, write_through=False)
        *lines, begun = (begun[-_LONGEST_LINE:] + text).replace("\r", "\n").split("\n")
        if text.startswith("\r"):  # A progress bar, which the next process to print will end.
            lines, begun = [*lines, begun], ""
        for line in lines if whole else ():
            if "=" in line or ":" in line or any(map(str.isdigit, line)):
                note("prints", _identity()[1], line)
        return write(text)

    stream.write = attributing


def _hook_signal(signal: Any) -> None:
    install, current = signal.signal, signal.getsignal

    class RecordingHandler:
        def __init__(self, handler: Any) -> None:
            self.handler = handler

        def __call__(self, *arguments: Any) -> Any:
            rank, child = _identity()
            # A pool's workers, and servers that the program starts, get SIGTERM as a matter of course.
            if os.getpid() == _own and not child and (_is_program or rank is not None):
                note("sigterm")
            return self.handler(*arguments)

    def unwrapped(handler: Any) -> Any:
        return handler.handler if isinstance(handler, RecordingHandler) else handler

    def recording(signalnum: int, handler: Any) -> Any:
        caught = signalnum == signal.SIGTERM and callable(handler)
        return unwrapped(install(signalnum, RecordingHandler(handler) if caught else handler))

    signal.signal, signal.getsignal = recording, lambda signalnum: unwrapped(current(signalnum))


def _in_background() -> bool:
    """A shell has what it starts with `&` ignore Ctrl-C."""
    signals = __import__("_signal")
    return os.getsid(0) != _own and signals.getsignal(signals.SIGINT) == signals.SIG_IGN


_own = os.getpid()
_is_program = os.environ.setdefault("TRUSTLAB_FIRST_PYTHON", str(_own)) == str(_own) and not _in_background()


def install() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        _attribute_lines(stream)
    after_import("signal", _hook_signal)
