"""Any Python function `f(settings, seed)` as a trainer. It returns or yields dictionaries of metrics."""

import copy
import inspect
import math
import sys
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, cast

import numpy as np
from pydantic import model_validator

from trustlab.errors import InputError
from trustlab.plugin import (
    CodePath,
    Curves,
    Engine,
    Evaluation,
    Metrics,
    OpenSettings,
    Plugin,
    Run,
    RunSettings,
    Snapshot,
    Trainer,
)
from trustlab.trainers.restarting import Restarting
from trustlab.usercode import find_code

_POINTS = 50


class FunctionSettings(OpenSettings):
    """A Python function `f(settings, seed)` that returns or yields metrics. Further keys are its settings."""

    kind: Literal["function"] = "function"

    function: CodePath
    """The function, as `module:name`. The module lies beside the spec, or is installed."""

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        for key, place in (("env", "env"), ("steps", "train.steps"), ("seed", "seeds")):
            if key in self.keywords:
                raise ValueError(f'the function is given "{key}" from "{place}"; set it there')
        return self

    def imports(self) -> list[str]:
        return [self.function]


class Function(Trainer):
    settings = FunctionSettings
    selected_by_key, needs_task = True, False

    def check(self, settings: RunSettings) -> None:
        _find(cast(FunctionSettings, settings.agent).function)

    def start(self, runs: Sequence[Run], snapshots: Sequence[Snapshot] | None, engine: Engine) -> Restarting:
        (run,) = runs
        return Restarting(_train(run), snapshots)

    def evaluate(self, run: Run, snapshot: Snapshot, evaluation: Evaluation) -> Metrics:
        """The latest value of each metric."""
        return {"clean": {name: float(value) for name, value in snapshot.state["metrics"].items()}}


plugin = Plugin(trainers=[Function()])


def _find(path: str) -> Callable[..., Any]:
    function = find_code(path)
    try:
        inspect.signature(function).bind({}, 0)
    except TypeError as error:
        raise InputError(f"{path} must take two arguments, (settings, seed): {error}") from None
    return function


def _train(run: Run) -> Generator[Snapshot]:
    path, end = cast(FunctionSettings, run.settings.agent).function, run.settings.train.steps
    latest: dict[str, float] = {}
    curves: Curves = {}
    steps = 0
    for report in _reports(run):
        metrics = _numbers(report, path)
        reached = metrics.pop("steps", steps + 1)
        if not steps <= reached < math.inf:
            raise InputError(f'{path} gave "steps": {reached:g} after {steps}; give the total so far')
        steps = int(reached)
        latest |= metrics
        for name, value in metrics.items():
            _mark(curves.setdefault(name, []), steps, value, end)
        if steps < end and all(map(math.isfinite, latest.values())):
            yield Snapshot(steps, {"metrics": dict(latest)}, {name: [*at] for name, at in curves.items()})
    if not latest:
        raise InputError(f'{path} gave no metric; return or yield a dictionary such as {{"return": 1.5}}')
    broken = [name for name, value in latest.items() if not math.isfinite(value)]
    yield Snapshot(
        end,
        {"metrics": {name: value for name, value in latest.items() if name not in broken}},
        {name: points for name, points in curves.items() if len(points) > 1},
        diverged=bool(broken),
        notes=[f'Diverged: "{name}" ended as {latest[name]}.' for name in broken],
    )


def _reports(run: Run) -> Iterator[Any]:
    """All that the function yields, then what it returns. The global generators follow the seed."""
    from trustlab.tasks.gym.randomness import as_global, global_bits

    agent = cast(FunctionSettings, run.settings.agent)
    env = run.settings.env
    given = {"id": env.id} | env.model_dump(mode="json", exclude_defaults=True)
    settings = copy.deepcopy(agent.keywords) | {"env": given, "steps": run.settings.train.steps}
    function, bits = _find(agent.function), global_bits(run.seed)
    torch_seed = int(bits.random_raw())
    if torch := sys.modules.get("torch"):
        torch.manual_seed(torch_seed)
    with as_global(bits):
        result = function(settings, run.seed)
        if isinstance(result, Iterator):
            result = yield from cast(Generator[Any, None, Any], result)
    if result is not None:
        yield result


def _numbers(report: Any, path: str) -> dict[str, float]:
    if not isinstance(report, Mapping):
        raise InputError(f'{path} gave {report!r:.60}; give a dictionary such as {{"return": 1.5}}')
    for name, value in report.items():
        if not isinstance(name, str) or not hasattr(value, "__float__") or np.ndim(value) > 0:
            raise InputError(f"{path} gave {name!r}: {value!r:.60}; a metric is a name and one number")
    return {name: float(value) for name, value in report.items()}


def _mark(points: list[tuple[int, float]], step: int, value: float, end: int) -> None:
    """Keeps a curve's first points, then one in each fiftieth of training."""
    gap = step - points[-1][0] if points else math.inf
    if math.isfinite(value) and gap > 0 and (len(points) < _POINTS or gap >= max(end, step) / _POINTS):
        points.append((step, value))
