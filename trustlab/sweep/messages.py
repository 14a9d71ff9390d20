"""What a sweep tells its user on standard error: its failed runs, and warnings about its results."""

import re
from collections import defaultdict
from collections.abc import Iterator

from rich.console import Console

from trustlab.digests import digest
from trustlab.plugin import Run, trainer_of
from trustlab.plugin.commands import literal
from trustlab.store.results.scores import ambiguous, contrasts, named
from trustlab.store.run import provenance
from trustlab.store.run.records import Record
from trustlab.store.sweep import Sweep

QUOTE = "| "
"""In a run's error, it begins each line that the run printed."""
MAX_METRICS_NAMED = 40
SEEDS_COMPARED = 3

stderr = Console(stderr=True, force_jupyter=False, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(*messages: str) -> None:
    """Above the progress bar, if there is one."""
    for message in messages:
        stderr.print(literal(message.expandtabs()))


def failures(sweep: Sweep, errors: dict[str, str]) -> Iterator[str]:
    """Each cause once, with the runs that it struck. `errors` are by run id."""
    alike = defaultdict(list)
    for run, error in errors.items():
        alike[error_site(error)].append(run)
    for runs in alike.values():
        others = f" and {len(runs) - 1} more" if len(runs) > 1 else ""
        yield f"\n{sweep.run_name(runs[0])}{others} failed:\n{errors[runs[0]].rstrip()}\n"


def error_site(error: str) -> str:
    """What errors that are alike share: where they were raised, and their type. Messages may name a seed."""
    lines = [line for line in error.strip().splitlines() if not line.startswith(QUOTE)]
    frames = [index for index, line in enumerate(lines) if line.startswith('  File "')]
    if not frames:
        return re.sub(r"\d+", "", "\n".join(lines))
    raised = next((line for line in lines[frames[-1] :] if not line.startswith(" ")), "")
    return lines[frames[-1]] + raised.partition(":")[0]


def unmeasured(sweep: Sweep, run: Run, record: Record) -> Iterator[str]:
    """For the first run that finishes, so that a misnamed metric doesn't wait for the sweep's end."""
    wanted = sweep.manifest.metric
    metrics = named(next(iter(record.tests.values())), wanted)
    names = list(dict.fromkeys(name for values in metrics.values() for name in values))
    if problem := ambiguous([metrics], wanted):
        yield f"In {sweep.run_name(run.id)}, {problem}. The sweep goes on."
    elif wanted not in (*names, *contrasts(metrics)):
        listed = ", ".join(names[:MAX_METRICS_NAMED]) + " and more" * (len(names) > MAX_METRICS_NAMED)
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
    in_order = sorted(records, key=lambda record: record.started)
    if changes := provenance.differences_among([record.provenance for record in in_order]):
        yield f"Not all runs were trained alike ({', '.join(changes)}), so their last bits differ."
