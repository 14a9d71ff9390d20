"""`run --detach`: the same command in a session of its own, which leaves the terminal once it trains."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from trustlab.store.files import Folder
from trustlab.sweep.commands.status import output_file

PIPE = "TRUSTLAB_DETACHED"
"""The descriptor on which that command says where its output goes, and then that its cluster is ready."""


def start() -> int:
    """Follows the command until then, so that a refusal is seen here and gives its exit status."""
    reading, writing = os.pipe()
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", "trustlab", *sys.argv[1:]],
        stdin=subprocess.DEVNULL,
        env=os.environ | {PIPE: str(writing)},
        pass_fds=[writing],
        start_new_session=True,
    )
    os.close(writing)
    before = signal.signal(signal.SIGINT, lambda number, _: child.send_signal(number))
    try:
        with open(reading, "rb") as pipe:  # noqa: PTH123
            path, _, ready = os.fsdecode(pipe.read()).partition("\0")
        if ready:
            print(ready)
            return 0
        status = child.wait()
    finally:
        signal.signal(signal.SIGINT, before)
    if path:
        sys.stderr.write(Path(path).read_text(errors="replace"))
    return status


class Detached:
    """In that command."""

    def __init__(self, pipe: int, folder: Folder, words: list[str]) -> None:
        """`words` name the sweep on a command line."""
        self._pipe, self._output, self._words = pipe, output_file(folder), shlex.join(words)
        os.set_inheritable(pipe, False)

    def leave_terminal(self) -> None:
        """Before any process starts that would keep it open."""
        self._output.parent.mkdir(parents=True, exist_ok=True)
        with self._output.open("wb") as file:
            for number, stream in enumerate((sys.stdout, sys.stderr), 1):
                stream.flush()
                os.dup2(file.fileno(), number)
        self._tell(str(self._output))

    def ready(self) -> None:
        lines = [
            f"{what:<9}trustlab {verb} {self._words}"
            for what, verb in (("Scores", "status"), ("Stop", "stop"))
        ]
        self._tell("\n".join(["\0It goes on in the background.", *lines, f"Output   {self._output}"]))
        os.close(self._pipe)

    def _tell(self, text: str) -> None:
        with suppress(BrokenPipeError):  # The terminal has closed already.
            os.write(self._pipe, os.fsencode(text))
