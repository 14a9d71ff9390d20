"""Any program as a trainer: it is given its settings as flags, and its metrics are read as it goes.

`command_line` writes the flags, `probe` checks them against the program's parser before anything trains, and
`training` follows one run of it. `hooks` is the code that runs inside a Python program.
"""

import os
import shlex
import shutil
import warnings
from collections.abc import Sequence
from typing import cast

from trustlab.errors import InputError, Notice
from trustlab.plugin import Engine, Plugin, Run, Snapshot, Training
from trustlab.project.layout import CODE
from trustlab.trainers.command.command_line import CommandLine, search_path
from trustlab.trainers.command.settings import CommandSettings
from trustlab.trainers.imported import Imported
from trustlab.trainers.metrics.results import ReportingTrainer


class Command(ReportingTrainer):
    settings = CommandSettings
    gives_way_to = ("preset", "rllib", "function")

    def check_run(self, run: Run) -> None:
        settings, project = run.settings, run.project
        line, agent = CommandLine(run), cast(CommandSettings, settings.agent)
        assert project
        program, *arguments = line.words
        if not shutil.which(program, path=search_path()) and ("/" not in program or program.startswith("/")):
            raise InputError(
                f'agent.command: there is no program "{program}" here; install it, or give its path'
            )
        for script in (word for word in (program, *arguments[:1]) if word.lower().endswith(CODE)):
            if not project.state(os.path.expanduser(script)) and not shutil.which(script):  # noqa: PTH111
                raise InputError(f'agent.command: "{script}" is neither beside the spec nor in this folder')
        for name in agent.script.files:
            if not project.files_under(name):
                raise InputError(f'agent.script.files names "{name}", which is not in {project.folder}')
        used = {name.partition(".")[0] for name in line.used - agent.keywords.keys()}
        for name, key, given in (
            ("steps", "train.steps", settings.train.steps > 1),
            ("env", "env", settings.env.id != "none"),
        ):
            if name in used and not given:
                raise InputError(f'the command uses {{{name}}}, so the spec needs "{key}"')
        if settings.env.id != "none" and "env" not in used:
            warnings.warn(
                f'"{program}" is not told of "env": write {{env}} where it should be.', Notice, stacklevel=1
            )

    def confirm(self, runs: Sequence[Run]) -> list[str]:
        from trustlab.trainers.command.probe import confirm

        return confirm(runs)

    def preview(self, run: Run) -> str:
        return shlex.join(CommandLine(run).words)

    def start(self, runs: Sequence[Run], snapshots: Sequence[Snapshot] | None, engine: Engine) -> Training:
        """It resumes from the journal in its folder, which is never behind its snapshot."""
        from trustlab.trainers.command.training import ScriptTraining

        (run,) = runs
        return ScriptTraining(run, engine.metric)


plugin = Plugin(trainers=[Command(), Imported()])
