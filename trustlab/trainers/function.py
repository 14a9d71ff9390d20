"""Any Python function `f(settings, seed)` as a trainer. It returns or yields dictionaries of metrics."""

import copy
import inspect
import math
import os
import sys
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self, cast

from pydantic import model_validator

from trustlab.errors import InputError
from trustlab.plugin import (
    CodePath,
    Engine,
    OpenSettings,
    Plugin,
    Run,
    RunSettings,
    Snapshot,
    Training,
)
from trustlab.subprocesses import Subprocesses
from trustlab.trainers.metrics.history import History, numbers
from trustlab.trainers.metrics.results import ReportingTrainer, make_snapshot
from trustlab.trainers.metrics.sources import Report, Source
from trustlab.usercode import find_code, no_arguments


class FunctionSettings(OpenSettings):
    """A Python function `f(settings, seed)` that returns or yields metrics. Further keys are its settings."""

    kind: Literal["function"] = "function"

    function: CodePath
    """The function, as `module:name`. The module lies beside the spec, or is installed."""

    @model_validator(mode="after")
    def _refuse_reserved_keys(self) -> Self:
        for key, place in (("env", "env"), ("steps", "train.steps"), ("seed", "seeds")):
            if key in self.keywords:
                raise ValueError(f'the function is given "{key}" from "{place}"; set it there')
        return self

    def imports(self) -> list[str]:
        return [self.function]


class _Returned(NamedTuple):
    value: Any


class FunctionTraining(Training):
    """One call of the function. To resume, it is called again: it finds its folder as it left it."""

    def __init__(self, run: Run, stored: Snapshot | None) -> None:
        self._path, self._end = cast(FunctionSettings, run.settings.agent).function, run.settings.train.steps
        if run.folder:
            run.folder.mkdir(parents=True, exist_ok=True)
        self._history, self._subprocesses = History(run.folder), Subprocesses()
        self._reports = _reports(run, self._subprocesses.mark)
        self._stored, self._reached, self._finished = stored, 0, False
        self._gives_steps = self._failed = False
        self._non_numeric: dict[str, None] = {}
        self.steps = stored.steps if stored else 0

    def advance(self, until: int) -> None:
        try:
            self._advance(until)
        except BaseException:
            self._failed = True
            raise

    def _advance(self, until: int) -> None:
        deadline = time.monotonic() + 1
        for report in self._reports:
            self._take(report)
            if self._reached < self._end and all(map(math.isfinite, self._history.latest().values())):
                self.steps = max(self.steps, self._reached)
            if self.steps >= until or time.monotonic() > deadline:
                return
        if not self._history.names:
            given = f" (not numbers: {', '.join(self._non_numeric)})" * bool(self._non_numeric)
            raise InputError(
                f"{self._path} gave no metric{given}; return or yield a dictionary such as "
                '{"return": 1.5}, where a metric is a name and one number'
            )
        self.steps, self._finished = self._end, True

    def _take(self, report: Any) -> None:
        if returned := isinstance(report, _Returned):
            report = report.value
        if not isinstance(report, Mapping):
            raise InputError(f'{self._path} gave {report!r:.60}; give a dictionary such as {{"return": 1.5}}')
        leaves = dict(numbers(report))
        self._non_numeric |= {name: None for name, value in leaves.items() if value is None}
        metrics = {name: value for name, value in leaves.items() if value is not None}
        self._gives_steps |= "steps" in metrics
        reached = metrics.pop("steps", self._reached + 1)
        if not self._reached <= reached < math.inf:
            raise InputError(
                f'{self._path} gave "steps": {reached:g} after {self._reached}; give the total so far'
            )
        self._reached = int(reached)
        self._history.take(Report(metrics, self._reached, Source()))
        if returned:  # That is its result, however much it yielded before.
            self._history.take(Report(metrics, None, Source(), "summary"))

    def snapshot(self, index: int) -> Snapshot:
        if self._stored and self.steps == self._stored.steps and not self._failed:
            return self._stored
        history = self._history.until(math.inf if self._finished or self._failed else self.steps)
        notes = [
            f'{self._path}: "{name}" is not one number, so it is no metric.' for name in self._non_numeric
        ]
        latest = self._history.latest() if self._finished else {}
        broken = [f'Diverged: "{name}" ended as {x}.' for name, x in latest.items() if not math.isfinite(x)]
        taken = self._reached if self._gives_steps or self._end == 1 < self._reached else None
        return make_snapshot(
            history, self.steps, self._end, diverged=bool(broken), notes=notes + broken, reported_steps=taken
        )

    def close(self) -> None:
        try:
            self._reports.close()
        finally:
            self._history.close()
            if not self._finished:  # One that finishes may keep a pool of processes for the next.
                self._subprocesses.end(grace=1)


class Function(ReportingTrainer):
    settings = FunctionSettings
    gives_way_to = ("preset", "rllib")

    def check(self, settings: RunSettings) -> None:
        agent = cast(FunctionSettings, settings.agent)
        _find(agent.function)
        if settings.train.horizon and "horizon" in agent.keywords:
            raise InputError('the function is given "horizon" from "train.horizon": rename its own key')

    def start(self, runs: Sequence[Run], snapshots: Sequence[Snapshot] | None, engine: Engine) -> Training:
        (run,) = runs
        return FunctionTraining(run, snapshots[0] if snapshots else None)


plugin = Plugin(trainers=[Function()])


def _find(path: str) -> Callable[..., Any]:
    function = find_code(path)
    try:
        inspect.signature(function).bind({}, 0)
    except TypeError as error:
        raise InputError(f"{path} must take two arguments, (settings, seed): {error}") from None
    return function


def _reports(run: Run, mark: str) -> Generator[Any]:
    """All that the function yields, then what it returns. The global generators follow the seed."""
    from trustlab.tasks.gym.environment.global_rngs import global_bits, temporary_globals

    agent, env = cast(FunctionSettings, run.settings.agent), run.settings.env
    given = {"id": env.id} | run.settings.defaults.dump(env, listed=False)
    settings = copy.deepcopy(agent.keywords) | {"env": given, "steps": run.settings.train.steps}
    settings |= {"horizon": run.settings.train.horizon} if run.settings.train.horizon else {}
    function, bits, result = _find(agent.function), global_bits(run.seed), None
    torch_seed = int(bits.random_raw())
    if torch := sys.modules.get("torch"):
        torch.manual_seed(torch_seed)
    os.environ.update(variables := {"TRUSTLAB_RUN_DIR": str(run.folder or ""), mark: "1"})
    try:
        with temporary_globals(bits), no_arguments(agent.function):
            result = function(settings, run.seed)
            if isinstance(result, Iterator):
                result = yield from cast(Generator[Any, None, Any], result)
    except SystemExit as exit:
        if exit.code:
            raise InputError(f"{agent.function} called sys.exit({exit.code!r})") from None
        return
    finally:
        for name in variables:
            os.environ.pop(name, None)
    if result is not None:
        yield _Returned(result)
