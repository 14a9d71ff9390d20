"""A start of the program that only asks its parsers, and is ended before it trains."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from .line import OUTPUT, Line, State
from .reading import holds_settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import FrameType
    from typing import Any, NoReturn

PATIENCE, WITHOUT_PARSER, LONGEST_WAIT, TICK = 3.0, 1.0, 20.0, 0.05
"""A program is taken to train once it has computed or slept for so many seconds since its last parser, beside
importing libraries; sooner if it has loaded no parser; or once it has waited that long."""

_HARMLESS = ("git", "uname", "nvidia-smi", "ldconfig", "lscpu", "file")
_STARTS = {"subprocess.Popen": 1, "os.exec": 1, "os.posix_spawn": 1, "os.spawn": 2, "os.system": 0}
"""Audit events, and which of their arguments is the command."""
_CHANGES = {
    "os.remove": 1,
    "os.rmdir": 1,
    "os.mkdir": 1,
    "os.truncate": 1,
    "os.rename": 2,
    "shutil.rmtree": 1,
}
"""Audit events that change files, and how many of their arguments are paths."""


class Probe:
    """The program was started with the first of the `lines`.

    At the first parser, a copy of the process goes on with each line that differs only in its arguments.
    """

    def __init__(self, lines: list[dict[str, Any]], parsers: Iterable[str]) -> None:
        self._lines, self._parsers = lines, list(parsers)
        self._own = (os.path.realpath(State.folder), os.path.realpath("."), "/dev", "/proc")
        self._process, self._copy = os.getpid(), False
        self._branched = self._failed = self._launched = self._ending = False
        self._spent = self._waited = 0.0
        self._arguments: list[str] = []
        output = os.open(f"{State.folder}/{OUTPUT}", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.dup2(output, 1)
        os.dup2(output, 2)
        State.line.note(lines=[])
        sleep = time.sleep

        def counted(seconds: Any) -> None:
            if threading.current_thread() is threading.main_thread():
                self._spend(seconds, sys._getframe())
            sleep(seconds)

        time.sleep = counted
        sys.addaudithook(self._audit)
        atexit.register(self._exited)
        threading.Thread(target=self._watch, daemon=True).start()

    def branch(self, args: list[str]) -> list[str]:
        """Returns in each copy, with its own arguments. The copies stop at the first that isn't settled."""
        if self._branched:
            return args
        self._branched, self._arguments = True, sys.argv[1:]
        kept = len(args) - len(self._arguments)
        same_program = self._same_program() if kept >= 0 and args[kept:] == self._arguments else {}
        if len(same_program) < 2:
            return args
        excused = {each.key for each in State.line.settings if each.excused}
        for index, arguments in same_program.items():
            Path(State.folder, OUTPUT).write_text("")
            if not (child := os.fork()):
                self._process, self._copy, State.line = os.getpid(), True, Line(index, **self._lines[index])
                State.line.excuse([each for each in State.line.settings if each.key in excused])
                self._arguments = sys.argv[1:] = arguments
                threading.Thread(target=self._watch, daemon=True).start()
                return args[:kept] + arguments
            if os.waitpid(child, 0)[1]:
                break
        State.line.note(lines=[], over=True)
        os._exit(0)

    def parsed(self, failed: bool) -> None:
        """Called after each call of a parser."""
        self._spent = self._waited = 0.0
        self._failed = failed and self._branched
        if self._branched and not failed and self._settled():
            self.end()

    def end(self, **more: Any) -> NoReturn:
        self._ending = True
        lines = [State.line.index] if self._branched else list(self._same_program()) or [0]
        State.line.note(lines=lines, ended=True, over=not self._copy, **more)
        os._exit(int(self._copy and (any(more.values()) or not self._settled())))

    def _settled(self) -> bool:
        awaited = (each for each in State.line.settings if not each.placed or each.find(self._arguments))
        return all(each.state == "understood" or each.excused for each in awaited)

    def _same_program(self) -> dict[int, list[str]]:
        """The arguments of each line that would have started this very program."""
        words = self._lines[0]["words"]
        start = len(words) - len(sys.argv[1:])
        if words[start:] != sys.argv[1:]:
            return {}
        lines = enumerate(each["words"] for each in self._lines)
        return {index: other[start:] for index, other in lines if other[:start] == words[:start]}

    def _stop(self) -> None:
        if os.getpid() != self._process:  # A worker that the program forked.
            os._exit(0)
        self.end()

    def _exited(self) -> None:
        if os.getpid() == self._process:
            with suppress(OSError, ValueError):
                sys.stdout.flush()
            self.end(rejected=self._failed, crashed=hasattr(sys, "last_value"))

    def _is_preparing(self, frame: FrameType | None) -> bool:
        """Whether a parser is at work there, or a library is being imported."""
        if State.depth or self._ending or (frame and "importlib" in frame.f_code.co_filename):
            return True
        while frame:
            code = frame.f_code
            if code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__":  # noqa: SIM102
                if "-packages" in code.co_filename or code.co_filename.startswith(os.__file__[:-5]):
                    return True
            frame = frame.f_back
        return False

    def _watch(self) -> None:
        used, tick = time.process_time(), threading.Event()
        while not tick.wait(TICK):
            before, used = used, time.process_time()
            self._spend(min(used - before, 2 * TICK), sys._current_frames().get(_MAIN), TICK)

    def _spend(self, seconds: float, frame: FrameType | None, waited: float = 0) -> None:
        if self._launched or self._is_preparing(frame):
            return
        self._spent, self._waited = self._spent + seconds, self._waited + waited
        loaded = any(name in sys.modules for name in self._parsers)
        if self._spent > (PATIENCE if loaded else WITHOUT_PARSER) or self._waited > LONGEST_WAIT:
            self._stop()

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Whatever would act outside the probe's folder is training, but for starting the real program."""
        if event == "open":
            outside = bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)) and self._is_outside(arguments[0])
        elif event in _CHANGES:
            paths = [path for path in arguments[: _CHANGES[event]] if self._is_outside(path)]
            outside = any(event != "os.mkdir" or not os.path.lexists(path) for path in paths)
        elif event in _STARTS:
            outside = self._starts_other(arguments[_STARTS[event]])
        else:
            outside = event in ("socket.connect", "sqlite3.connect")
        if outside and not self._is_preparing(sys._getframe(1)):
            self._stop()

    def _starts_other(self, command: Any) -> bool:
        words = os.fsdecode(command).split() if isinstance(command, (str, bytes)) else [*map(str, command)]
        words = words[2].split() if words[1:2] == ["-c"] and words[0].endswith("sh") else words
        program = Path(words[0]).name if words else ""
        hooked = program.startswith("python") and not {"-I", "-E", "-S"} & {*words}
        if hooked and holds_settings(words):  # It is a probe too.
            self._launched = True
            return False
        return program not in _HARMLESS or bool({"commit", "push", "tag"} & {*words})

    def _is_outside(self, path: Any) -> bool:
        with suppress(TypeError):  # A descriptor.
            real = os.path.realpath(os.fsdecode(path))
            return "__pycache__" not in real and not any(
                f"{real}/".startswith(f"{own}/") for own in self._own
            )
        return False


_MAIN = threading.get_ident()
