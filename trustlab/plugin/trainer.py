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
    """What a sweep tells its trainers besides their runs. `fused` means wherever it applies."""

    update: UpdatePath = "fused"
    device: Device = "cpu"
    metric: str = field(default="return", compare=False)
    """What the sweep compares arms by."""


class Training(ABC):
    """The runs of one pack, under way side by side."""

    steps: int = 0
    """Environment steps that each run has taken."""
    update: UpdatePath | None = None
    """The path that really trains this pack, or None for a trainer that has only one."""
    waiting: bool = False
    """Whether its last `advance` only waited for work that goes on elsewhere, and heard nothing of it."""
    exact: bool = True
    """Whether it goes on from its snapshots as if it had never stopped."""

    @abstractmethod
    def advance(self, until: int) -> None:
        """Trains on for about a second at most, stopping at the first chance at or past `until` steps.

        Where the calls fall must have no effect on any run.
        """

    @abstractmethod
    def snapshot(self, index: int) -> Snapshot:
        """A copy of the present state of the run at place `index` in the pack."""

    def observed(self) -> tuple[dict[str, str], dict[str, str]] | None:
        """For a program that it has started: the digests of the user's files that this has read, by name, and
        the versions that it runs on.
        """
        return None

    def close(self) -> None:  # noqa: B027
        """Frees what it holds."""


class Trainer(ABC):
    """One `agent.kind`. The service asks it what it can do, and imports it for every command: so it should
    import what is slow inside its methods.
    """

    settings: ClassVar[type[AgentSettings]]
    """The model of its `agent` section, whose `kind` names it. Its `largest_pack` allows packs."""
    selected_by_key: ClassVar[bool] = False
    """Whether a spec chooses it by a key named like its kind, as `agent.function` does, not by a preset."""
    gives_way_to: ClassVar[tuple[str, ...] | None] = None
    """Of the keys that choose an agent, those that replace it: by default all. It is handed the others."""
    builds_on_presets: ClassVar[bool] = False
    """Whether a preset and its keys stay when its key is laid over them."""
    is_default: ClassVar[bool] = False
    """Whether the preset named like its kind serves a spec that chooses no agent."""
    needs_task: ClassVar[bool] = True
    """If not, `env` and `train` are optional and `env` is only passed on."""
    baseline_for: ClassVar[str | None] = None
    """For fixed rules that learn nothing: the kind whose keys they pass over, to share a sweep with it."""
    has_policy: ClassVar[bool] = False
    """Whether `policy` works, which makes a finished run an MLflow model."""
    evaluates_in_training: ClassVar[bool] = False
    """Whether its curve `return` holds clean evaluations, which `eval.score` can choose from."""

    @abstractmethod
    def start(self, runs: Sequence[Run], snapshots: Sequence[Snapshot] | None, engine: Engine) -> Training:
        """Begins to train `runs`, which have one shape.

        `snapshots` is None for new runs, and else has each run's latest, all at the same step.
        """

    def check(self, settings: RunSettings) -> None:  # noqa: B027
        """Before a sweep starts: raises InputError for what `settings` alone can't show to be wrong."""

    def check_run(self, run: Run) -> None:
        """In place of `check`, for a trainer that needs the user's files too: `run` is an arm's first."""
        self.check(run.settings)

    def confirm(self, runs: Sequence[Run]) -> list[str]:
        """A costly check of many arms at once, before any trains. Gives a `preview` of each of `runs`.

        They are the first of each arm that has runs to train, and stand-ins for a study's points.
        """
        return [self.preview(run) or "" for run in runs]

    def cannot_continue(self, settings: RunSettings) -> str | None:
        """Why no other run can go on from a finished one with these `settings`, or None if one can.

        Then `start` may be given that run's last snapshot, and a copy of its folder, for a run that is
        longer or has other numbers. A trainer that allows this spreads its schedules over `train.span`.
        """
        return f'a run of the kind "{settings.agent.kind}" can\'t go on from another'

    def schedules(self, settings: RunSettings) -> list[str]:
        """The keys of those `settings` that make training depend on `train.span`."""
        return []

    def evaluate(self, run: Run, snapshot: Snapshot, evaluation: Evaluation) -> Metrics:
        """Tests `run`, finished or not, from its `snapshot` alone, as the spec's `evaluation` says.

        By default the run's task tests its `policy`.
        """
        rule = self.rule_in_training(run.settings, evaluation)
        returns = (rule.values(snapshot.curves, "return") or [math.nan]) if rule else None
        return task_of(run.settings).evaluate(self.policy(run, snapshot), run, evaluation, returns)

    def rule_in_training(self, settings: RunSettings, evaluation: Evaluation) -> Score | None:
        """Which points of the curve `return` make a run's return, or None if its final policy is tested."""
        if not (self.evaluates_in_training and task_of(settings).evaluated_in_training):
            return None
        final = getattr(evaluation, "final_policy", not in_format_1(settings))
        return getattr(evaluation, "score", None) or (None if final else Score(last=LAST_EVALUATIONS))

    def policy(self, run: Run, snapshot: Snapshot) -> Policy:
        """What `run` would do at the time of `snapshot`."""
        raise InputError(f'a run of the kind "{run.settings.agent.kind}" stores no policy')

    def export(self, run: Run, snapshot: Snapshot, folder: Path) -> Path:
        """Writes that policy into the new `folder`, to be loaded without trustlab, and gives its path."""
        raise InputError(f'a run of the kind "{run.settings.agent.kind}" has no policy to export')

    def curves(self, settings: RunSettings) -> dict[str, str]:
        """The curves that a report draws for runs with these `settings`, in order, with their axis labels.

        By default it draws whatever they log.
        """
        return {}

    def can_fuse(self) -> bool:
        """False if it has a fused update path that this machine can't build."""
        return True

    def preview(self, run: Run) -> str | None:
        """A line on what `run` will do, for `--dry-run`."""
        return None

    def bytes_a_run(self, run: Run) -> float:
        """The most memory that `run` adds to a pack. Packs are sized by it, and what can't fit is refused."""
        return 0

    def seconds_a_step(self, run: Run, engine: Engine) -> float:
        """A quick guess of the CPU time of a step of `run`, for `--dry-run`; or NaN."""
        return math.nan


def evaluation_due(before: int, after: int, every: int | None, end: int) -> bool:
    """Whether going from `before` to `after` steps passes a multiple of `every`, or reaches the `end`.

    Without `every`, the gap doubles as the steps do. So a run of any length has enough points, and they are
    the first points of a longer run.
    """
    every = every or SHORTEST_GAP << (before // (2 * EVALUATIONS_A_DOUBLING * SHORTEST_GAP)).bit_length()
    return after // every > before // every or after >= end


def in_format_1(settings: RunSettings) -> bool:
    """Whether its sweep was started before sweeps listed their defaults."""
    return not settings.defaults.settings
