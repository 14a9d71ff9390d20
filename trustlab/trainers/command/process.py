"""A run's program as a process: starting it, and ending it with all that it started."""

import json
import os
import re
import select
import signal
import subprocess
import sys
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import cast

from ruamel.yaml import YAML

from trustlab.plugin import Run
from trustlab.project.sandbox import Sandbox
from trustlab.subprocesses import Subprocesses
from trustlab.trainers.command.command_line import SETTINGS_FILE, CommandLine
from trustlab.trainers.command.settings import CommandSettings

GRACE = 3.0
"""Seconds between SIGTERM and SIGKILL."""
LONGEST_LINE = 100_000

_HOOKS = Path(__file__).with_name("hooks")
_QUIET = {
    "PYTHONUNBUFFERED": "1",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


class Process:
    """It works in `place`, which is to be closed. `scratch` holds the files by which it is spoken to."""

    def __init__(self, line: CommandLine, run: Run, scratch: Path, **further: str) -> None:
        """`further` are more variables for its environment."""
        assert run.folder and run.project
        folder, script = run.folder, cast(CommandSettings, run.settings.agent).script
        self._offspring, self._rest = Subprocesses(), b""
        self.place = Sandbox(run.project, folder, scratch, script.shared)
        self.place.count_as_read(script.files)
        if "json" in line.used:
            (folder / SETTINGS_FILE).write_text(json.dumps(line.config, indent=1))
        yaml = YAML(typ="safe", pure=True)
        yaml.version = (1, 1)  # W&B reads that, in which 1e-05 would be text.
        yaml.dump({name: {"value": value} for name, value in line.config.items()}, scratch / "config.yaml")
        # Ray's variables would have a program that uses Ray join the sweep's, and wait for its own core.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        self._variables = (
            inherited
            | _QUIET
            | {
                "PATH": os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)]),
                "PYTHONPATH": os.pathsep.join(filter(None, [str(_HOOKS), os.environ.get("PYTHONPATH")])),
                "TRUSTLAB_RUN_DIR": str(folder),
                "TRUSTLAB_SEED": str(run.seed),
                "TRUSTLAB_LOGGED": str(scratch / "logged"),
                "WANDB_SWEEP_PARAM_PATH": str(scratch / "config.yaml"),
                self._offspring.mark: "1",
            }
            | further
        )
        self._words = [os.path.expanduser(line.words[0]), *line.words[1:]]  # noqa: PTH111  It keeps a leading "./".
        self._keep_hooks()

    def _keep_hooks(self) -> None:
        """`env PYTHONPATH=src python ...` would leave them out."""
        assigned = takewhile(re.compile(r"\w+=").match, self._words[1:])
        for word in list(assigned) if Path(self._words[0]).name == "env" else ():
            if word.startswith("PYTHONPATH="):
                self._words.remove(word)
                self._variables["PYTHONPATH"] = os.pathsep.join([str(_HOOKS), word.partition("=")[2]])

    def start(self) -> None:
        self._child = self.place.start(
            self._words,
            self._variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._offspring.include(self._child.pid)
        assert self._child.stdout
        self._output, self._open = self._child.stdout, True

    def poll(self) -> int | None:
        """Its exit status, once it has one."""
        return self._child.poll()

    def lines(self, seconds: float) -> Iterator[str]:
        """What it prints within that time, which is also passed on. Returns early if it prints or ends."""
        if not self._open:
            try:
                self._child.wait(seconds)
            except subprocess.TimeoutExpired:
                return
        elif select.select([self._output], [], [], seconds)[0]:
            chunk = os.read(self._output.fileno(), 2**20)
            os.write(1, chunk)
            self._open = bool(chunk)
            *whole, rest = (self._rest + (chunk or b"\n")).replace(b"\r", b"\n").split(b"\n")
            self._rest = rest[-LONGEST_LINE:]
            yield from (line[:LONGEST_LINE].decode(errors="replace") for line in whole if line.strip())

    def last_lines(self) -> Iterator[str]:
        """Once it has been ended: what is still in the pipe."""
        while self._open and select.select([self._output], [], [], 0)[0]:
            yield from self.lines(0)
        self._output.close()

    def end(self) -> None:
        self._offspring.end(GRACE)
        self._child.wait()


def ending(status: int) -> str:
    return (
        f"ended with status {status}"
        if status > 0
        else f"was killed by signal {-status} ({signal.strsignal(-status)})"
    )
