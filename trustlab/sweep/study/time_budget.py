"""`search.time`: how many more runs fit, by what the study's own have taken.

Runs are never cut off. The clock is asked between waves, and its answers are stored, so a replay needs none.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean
from typing import TYPE_CHECKING, Any

from trustlab.digests import digest
from trustlab.plugin.run import Arm
from trustlab.wording import duration

if TYPE_CHECKING:
    from trustlab.sweep.study.tuning import Tuning

MIN_TEST_SEEDS = 3
CONFIRMATION = 1 / 3
"""The most of the time that is kept for the test seeds, unless the spec says how many there are."""
CLOSING_SHARE, CLOSING_SECONDS = 0.05, 10
"""For the report, and for estimates that fall short."""
RECENT = 8


class TimeBudget:
    def __init__(self, tunings: Sequence["Tuning"]) -> None:
        self._tunings, self._first = tunings, tunings[0]
        self._limit = self._first.search.time or 0
        clocks = self._first.stored.setdefault("clocks", {}) if self._limit else {}
        blank = {"seconds": 0, "waves": [], "runs": 0, "searching": 1, "slowness": 1}
        self._stored: dict[str, Any] = clocks.setdefault(digest([each.identity for each in tunings]), blank)
        self._began, self._ray_is_up = time.time() - self._stored["seconds"], False

    def runs(self) -> float | None:
        """How many tuning runs each arm can have had in the end. None until some have been timed."""
        if not (waves := self._stored["waves"][-RECENT:]):
            return None if time.time() - self._began < self._limit / 2 else 0
        full, least = (self._seconds(*self._sizes()[end]) for end in (0, -1))
        left = self._left() - min(full, max(least, CONFIRMATION * self._limit))
        runs, seconds = zip(*waves, strict=True)
        more = left * sum(runs) / sum(seconds) if left >= min(seconds) else 0
        return float(self._stored["runs"] + more / self._stored["searching"])

    def confirmation(self) -> tuple[int, int]:
        """The most finalists and test seeds that the time left allows."""
        sizes = self._sizes()
        if not self._limit:
            return sizes[0]
        key = digest([sizes, self._stored["runs"]])  # While the points stay, more time can only add.
        limit, place = self._stored.get(key, (0, len(sizes) - 1))
        if self._limit > limit:
            place = next((at for at in range(place) if self._seconds(*sizes[at]) <= self._left()), place)
            self._stored[key] = self._limit, place
            self._first.save()
        return sizes[int(place)]

    def warnings(self) -> Iterator[str]:
        if not self._limit:
            return
        (finalists, seeds), full = self.confirmation(), self._sizes()[0]
        if (finalists, seeds) != full:
            yield f"There was time for {finalists} of {full[0]} finalists, on {seeds} of {full[1]} seeds."
        if self._stored["seconds"] > self._limit:
            yield (
                f"The study took {duration(self._stored['seconds'])}, over its time: no run is cut off, "
                "and the winner is always confirmed."
            )

    @contextmanager
    def timing(self, arms: Sequence[Arm], tuning: bool) -> Iterator[None]:
        """Around the training of whatever these arms lack."""
        sweep, began = self._first.sweep, time.time()
        unfinished = {
            run.id: (arm, record.steps if (record := sweep.record(run)) else 0)
            for arm in (arms if self._limit else ())
            for run in arm.runs
            if sweep.outcome(arm, run) not in ("done", "diverged")
        }
        yield
        records = {
            run: each for run in unfinished if (each := sweep.record_by_id(run)) and each.updated >= began
        }
        if not records:
            return
        if not self._ray_is_up:  # Ray starts only once.
            began, self._ray_is_up = max(began, min(each.started for each in records.values())), True
        runs = sum(
            (arm.steps - had) / arm.settings.train.steps for arm, had in map(unfinished.__getitem__, records)
        )
        self._stored["seconds"] = time.time() - self._began
        if tuning and runs > 0:
            searching = [each for each in self._tunings if each.board.running]
            self._stored["waves"].append([runs, max(time.time() - began, 1e-3)])
            self._stored["runs"] = fmean(
                sum(len(a.seeds) * a.fraction for a in each.arms) for each in searching
            )
            self._stored |= {"searching": len(searching), "slowness": fmean(map(_slowness, self._tunings))}
        self._first.save()

    def _left(self) -> float:
        return (1 - CLOSING_SHARE) * self._limit - CLOSING_SECONDS - (time.time() - self._began)

    def _sizes(self) -> list[tuple[int, int]]:
        """Finalists and test seeds, from the most down. What the spec states stays."""
        search, first = self._first.search, self._first
        finalists = search.finalists_for(bool(first.name))
        seeds = len(search.held_out(first.spec.outline.seeds))
        fewest = finalists if "finalists" in search.model_fields_set else 1
        least = seeds if "test_seeds" in search.model_fields_set else MIN_TEST_SEEDS
        return [(count, seeds) for count in range(finalists, fewest, -1)] + [
            (fewest, count) for count in range(seeds, least - 1, -1)
        ]

    def _seconds(self, finalists: int, seeds: int) -> float:
        """Of a confirmation. It goes by the widest waves, which fill packs and workers as it will."""
        first, waves = self._first, self._stored["waves"]
        if not waves:
            return 0
        widest = max(runs for runs, _ in waves)
        runs, seconds = zip(*[wave for wave in waves if 2 * wave[0] > widest][-RECENT:], strict=True)
        each_arm = finalists * len(first.spec.tasks) + len(first.tasks) * (len(first.tasks) > 1)
        defaults = 0 if first.name else len(first.spec.tasks)
        entries = len(self._tunings) * each_arm * self._stored["slowness"] + defaults
        return float(entries * seeds * sum(seconds) / sum(runs))


def _slowness(tuning: "Tuning") -> float:
    """How much longer the leading points take than the average one: more epochs or units often win."""
    board = tuning.board
    leaders = board.ranked(unfinished=True)[: board.search.finalists]
    if board.rungs[0].fraction < 1 or not leaders:
        return 1
    firsts = {point.number: tuning.records(point)[:1] for point in board.points}
    seconds = {number: sum(each.updated - each.started for each in some) for number, some in firsts.items()}
    return max(1, fmean(seconds[point.number] for point in leaders) / (fmean(seconds.values()) or 1))
