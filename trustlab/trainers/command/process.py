"""A run's program as a process: starting it, and ending it with all that it started."""

import json
import os
import re
import select
import subprocess
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import cast

from ruamel.yaml import YAML

from trustlab.plugin import Run
from trustlab.project.sandbox import Sandbox
from trustlab.subprocesses import Subprocesses
from trustlab.trainers.command.command_line import SETTINGS_FILE, CommandLine, search_path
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
    """The program works in a `sandbox`, which the caller must close. `scratch` holds the hooks' files."""

    def __init__(self, line: CommandLine, run: Run, scratch: Path, **variables: str) -> None:
        """`variables` are added to its environment."""
        assert run.folder and run.project
        folder, script = run.folder, cast(CommandSettings, run.settings.agent).script
        self._subprocesses, self._rest = Subprocesses(), b""
        self.sandbox = Sandbox(run.project, folder, scratch, script.shared)
        self.sandbox.count_as_read(script.files)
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
                "PATH": search_path(),
                "PYTHONPATH": os.pathsep.join(filter(None, [str(_HOOKS), os.environ.get("PYTHONPATH")])),
                "TRUSTLAB_RUN_DIR": str(folder),
                "TRUSTLAB_SEED": str(run.seed),
                "TRUSTLAB_LOGGED": str(scratch / "logged"),
                "WANDB_SWEEP_PARAM_PATH": str(scratch / "config.yaml"),
                self._subprocesses.mark: "1",
            }
            | variables
        )
        self._words = [os.path.expanduser(line.words[0]), *line.words[1:]]  # noqa: PTH111  It keeps a leading "./".
        self._keep_hooks()

    def _keep_hooks(self) -> None:
        """A command such as `env PYTHONPATH=src python ...` would take the hooks off the path."""
        assigned = takewhile(re.compile(r"\w+=").match, self._words[1:])
        for word in list(assigned) if Path(self._words[0]).name == "env" else ():
            if word.startswith("PYTHONPATH="):
                self._words.remove(word)
                self._variables["PYTHONPATH"] = os.pathsep.join([str(_HOOKS), word.partition("=")[2]])

    def start(self) -> None:
        self._child = self.sandbox.start(
            self._words,
            self._variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._subprocesses.include(self._child.pid)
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
        self._subprocesses.end(GRACE)
        self._child.wait()
