"""What a sweep's results show to be amiss, though no run failed."""

from collections.abc import Iterator

from trustlab.digests import digest
from trustlab.plugin import Run, trainer_of
from trustlab.store import provenance
from trustlab.store.runs import Record
from trustlab.store.scores import ambiguous, contrasts, named
from trustlab.store.sweep import Sweep

MOST_NAMES = 40
SEEDS_COMPARED = 3


def unmeasured(sweep: Sweep, run: Run, record: Record) -> Iterator[str]:
    """For the first run that finishes, so that a misnamed metric doesn't wait for the sweep's end."""
    wanted = sweep.manifest.metric
    metrics = named(next(iter(record.tests.values())), wanted)
    names = list(dict.fromkeys(name for values in metrics.values() for name in values))
    if problem := ambiguous([metrics], wanted):
        yield f"In {sweep.run_name(run.id)}, {problem}. The sweep goes on."
    elif wanted not in (*names, *contrasts(metrics)):
        listed = ", ".join(names[:MOST_NAMES]) + " and more" * (len(names) > MOST_NAMES)
        yield (
            f'{sweep.run_name(run.id)} has finished without the metric "{wanted}". It gave: {listed}. '
            'The sweep goes on, and naming one of these as "metric" later trains nothing again.'
        )


def ignored_seeds(sweep: Sweep) -> Iterator[str]:
    """Of code that seeds itself. An arm whose curve is flat shows nothing, since any seed may fail alike."""
    metric, alike, compared = sweep.manifest.metric, [], 0
    for arm in (arm for arm in sweep.arms if not trainer_of(arm.settings).needs_task):
        done = [run for run in arm.runs if sweep.outcome(arm, run) == "done"][:SEEDS_COMPARED]
        if len(done) < 2:
            continue
        compared += 1
        scores = sweep.scores(arm)
        if all(scores[run.seed] == scores[done[0].seed] for run in done):
            curves = [sweep.runs.curves(run.id).get(metric, []) for run in done]
            if len(set(map(digest, curves))) == 1:
                alike.append((arm.name, len({value for _, value in curves[0]}) > 1))
    if any(moves for _, moves in alike) or len(alike) == compared > 0:
        others = f" and {len(alike) - 1} more" if len(alike) > 1 else ""
        yield (
            f'Different seeds gave identical "{metric}" in {alike[0][0]}{others}: the code seems to '
            "ignore its seed. Then they are one run repeated, and their intervals mean nothing."
        )


def mixed_versions(sweep: Sweep) -> Iterator[str]:
    records = filter(None, (sweep.record(run) for arm in sweep.arms for run in arm.runs))
    if changes := provenance.mixture([each.provenance for each in sorted(records, key=lambda r: r.started)]):
        yield f"Not all runs were trained alike ({', '.join(changes)}), so their last bits differ."
