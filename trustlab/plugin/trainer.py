"""What the service needs from anything that trains runs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from trustlab.errors import InputError
from trustlab.plugin.registry import task_of
from trustlab.plugin.run import Run, RunSettings
from trustlab.plugin.score import Score
from trustlab.plugin.settings import AgentSettings, Device, Evaluation, UpdatePath
from trustlab.plugin.state import Metrics, Snapshot
from trustlab.plugin.task import Policy

LAST_EVALUATIONS = 10
SHORTEST_GAP, EVALUATIONS_A_DOUBLING = 200, 8


@dataclass(frozen=True)
class Engine:
    """What a sweep tells its trainers besides their runs.

    Attributes:
        update: The update path. `fused` means wherever that applies.
        device: Where to train.
        metric: What the sweep compares arms by.

    Example:
        >>> Engine(update="torch")
        Engine(update='torch', device='cpu', metric='return')
    """

    update: UpdatePath = "fused"
    device: Device = "cpu"
    metric: str = field(default="return", compare=False)


class Training(ABC):
    """The runs of one pack, under way side by side.

    Attributes:
        steps: The environment steps that each run has taken.
        update: The path that really trains this pack, or None for a trainer that has only one.
        waiting: Whether its last `advance` only waited for work that goes on elsewhere, and heard nothing.
        exact: Whether it goes on from its snapshots as if it had never stopped.

    Example:
        >>> from trustlab.plugin import Snapshot
        >>> class Counting(Training):
        ...     def advance(self, until):
        ...         self.steps = min(self.steps + 100, until)
        ...
        ...     def snapshot(self, index):
        ...         return Snapshot(self.steps, {})
        >>> training = Counting()
        >>> training.advance(until=1000)
        >>> training.snapshot(0).steps
        100
    """

    steps: int = 0
    update: UpdatePath | None = None
    waiting: bool = False
    exact: bool = True

    @abstractmethod
    def advance(self, until: int) -> None:
        """Trains on for about a second at most. Where the calls fall must have no effect on any run.

        Args:
            until: It stops at the first chance at or past this many steps.
        """

    @abstractmethod
    def snapshot(self, index: int) -> Snapshot:
        """Gives a copy of one run's present state.

        Args:
            index: The run's place in the pack.
        """

    def observed(self) -> tuple[dict[str, str], dict[str, str]] | None:
        """Tells what a program that it has started depends on.

        Returns:
            The digests of the user's files that the program has read, by name, and the versions that it runs
            on. None if there is no program.
        """
        return None

    def close(self) -> None:  # noqa: B027
        """Frees what it holds."""


class Trainer(ABC):
    """What trains runs of one `agent.kind`. Every command imports it, so import what is slow inside methods.

    Attributes:
        settings: The model of its `agent` section, whose `kind` names it. Its `largest_pack` allows packs.
        selected_by_key: Whether a spec chooses it by a key named like its kind, as `agent.function` does,
            and not by a preset.
        gives_way_to: Of the keys that choose an agent, those that replace it: by default all. It is handed
            the others.
        builds_on_presets: Whether a preset and its keys stay when its key is laid over them.
        is_default: Whether the preset named like its kind serves a spec that chooses no agent.
        needs_task: If False, `env` and `train` are optional, and `env` is only passed on.
        baseline_for: For fixed rules that learn nothing, the kind whose keys they pass over, so that they
            can share a sweep with it.
        has_policy: Whether `policy` works, which makes a finished run an MLflow model.
        evaluates_in_training: Whether its curve `return` holds clean evaluations, which `eval.score` can
            choose from.

    Example:
        >>> from trustlab.plugin import AgentSettings, Plugin
        >>> class ClimberSettings(AgentSettings):
        ...     kind: str = "climber"
        >>> class Climber(Trainer):
        ...     settings = ClimberSettings
        ...
        ...     def start(self, runs, snapshots, engine):
        ...         return Climbing(runs, snapshots)  # A Training of yours.
        >>> plugin = Plugin(trainers=[Climber()], presets={"climber": {"kind": "climber"}})
    """

    settings: ClassVar[type[AgentSettings]]
    selected_by_key: ClassVar[bool] = False
    gives_way_to: ClassVar[tuple[str, ...] | None] = None
    builds_on_presets: ClassVar[bool] = False
    is_default: ClassVar[bool] = False
    needs_task: ClassVar[bool] = True
    baseline_for: ClassVar[str | None] = None
    has_policy: ClassVar[bool] = False
    evaluates_in_training: ClassVar[bool] = False

    @abstractmethod
    def start(self, runs: Sequence[Run], snapshots: Sequence[Snapshot] | None, engine: Engine) -> Training:
        """Begins to train a pack.

        Args:
            runs: Its runs, which have one shape.
            snapshots: None for new runs, and else each run's latest, all at the same step.
            engine: The sweep's update path, device and metric.
        """

    def check(self, settings: RunSettings) -> None:  # noqa: B027
        """Raises InputError, before a sweep starts, for what the settings' own types can't show to be wrong.

        Args:
            settings: An arm's settings.
        """

    def check_run(self, run: Run) -> None:
        """Stands in for `check`, for a trainer that needs the user's files too.

        Args:
            run: An arm's first run.
        """
        self.check(run.settings)

    def confirm(self, runs: Sequence[Run]) -> list[str]:
        """Makes a costly check of many arms at once, before any trains. Raises InputError.

        Args:
            runs: The first of each arm that has runs to train, and stand-ins for a study's points.

        Returns:
            A `preview` of each.
        """
        return [self.preview(run) or "" for run in runs]

    def cannot_continue(self, settings: RunSettings) -> str | None:
        """Tells why no other run can go on from a finished one, or gives None if one can.

        Then `start` may be given that run's last snapshot, and a copy of its folder, for a run that is
        longer or has other numbers. A trainer that allows this spreads its schedules over `train.span`.

        Args:
            settings: The finished run's settings.
        """
        return f'a run of the kind "{settings.agent.kind}" can\'t go on from another'

    def schedules(self, settings: RunSettings) -> list[str]:
        """Gives the keys that make training depend on `train.span`.

        Args:
            settings: The run's settings.
        """
        return []

    def evaluate(self, run: Run, snapshot: Snapshot, evaluation: Evaluation) -> Metrics:
        """Tests a run, finished or not. By default the run's task tests its `policy`.

        Args:
            run: The run.
            snapshot: Its state, which is all that the test may go by.
            evaluation: The spec's `eval` section.

        Returns:
            For each condition, the value of each metric.
        """
        rule = self.rule_in_training(run.settings, evaluation)
        returns = (rule.values(snapshot.curves, "return") or [math.nan]) if rule else None
        return task_of(run.settings).evaluate(self.policy(run, snapshot), run, evaluation, returns)

    def rule_in_training(self, settings: RunSettings, evaluation: Evaluation) -> Score | None:
        """Tells which points of the curve `return` make a run's return: None if its last policy is tested.

        Args:
            settings: The run's settings.
            evaluation: The spec's `eval` section.
        """
        if not (self.evaluates_in_training and task_of(settings).evaluated_in_training):
            return None
        final = getattr(evaluation, "final_policy", not in_format_1(settings))
        return getattr(evaluation, "score", None) or (None if final else Score(last=LAST_EVALUATIONS))

    def policy(self, run: Run, snapshot: Snapshot) -> Policy:
        """Gives a run's policy: a function from observations `[n, features]` to greedy actions `[n, ...]`.

        Args:
            run: The run.
            snapshot: Its state at the time in question.
        """
        raise InputError(f'a run of the kind "{run.settings.agent.kind}" stores no policy')

    def export(self, run: Run, snapshot: Snapshot, folder: Path) -> Path:
        """Writes a run's policy so that it can be loaded without trustlab, and gives the path to load.

        Args:
            run: The run.
            snapshot: Its state at the time in question.
            folder: A new folder to write into.
        """
        raise InputError(f'a run of the kind "{run.settings.agent.kind}" has no policy to export')

    def curves(self, settings: RunSettings) -> dict[str, str]:
        """Gives the curves that a report draws, in order, with their axis labels. Without any, it draws all.

        Args:
            settings: An arm's settings.
        """
        return {}

    def can_fuse(self) -> bool:
        """Gives False if it has a fused update path that this machine can't build."""
        return True

    def preview(self, run: Run) -> str | None:
        """Gives a line for `--dry-run` on what a run will do, or None.

        Args:
            run: An arm's first run.
        """
        return None

    def bytes_a_run(self, run: Run) -> float:
        """Gives the most memory that a run adds to a pack. It sizes packs, and what can't fit is refused.

        Args:
            run: The run.
        """
        return 0

    def seconds_a_step(self, run: Run, engine: Engine) -> float:
        """Gives a quick guess of the CPU time of one step, for `--dry-run`, or NaN.

        Args:
            run: The run.
            engine: The sweep's update path and device.
        """
        return math.nan


def evaluation_due(before: int, after: int, every: int | None, end: int) -> bool:
    """Tells whether a run should be evaluated now.

    Args:
        before: Its steps before the latest stretch of training.
        after: Its steps now.
        every: The steps between evaluations. With None, the gap doubles as the steps do. So a run of any
            length has enough points, and they are the first points of a longer run.
        end: The run's last step, at which one is always due.

    Example:
        >>> evaluation_due(900, 1100, every=1000, end=5000), evaluation_due(1100, 1300, every=1000, end=5000)
        (True, False)
    """
    every = every or SHORTEST_GAP << (before // (2 * EVALUATIONS_A_DOUBLING * SHORTEST_GAP)).bit_length()
    return after // every > before // every or after >= end


def in_format_1(settings: RunSettings) -> bool:
    """Whether its sweep was started before sweeps listed their defaults."""
    return not settings.defaults.settings
