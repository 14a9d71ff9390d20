"""Comparisons of stored sweeps, and of whatever a command line names."""

from collections.abc import Sequence
from pathlib import Path

from trustlab.errors import InputError
from trustlab.report.compare import compare
from trustlab.report.compare_file import read_file, read_scores
from trustlab.report.compare_join import Source, joined
from trustlab.report.compare_result import Comparison
from trustlab.report.compare_scores import Scores, sweep_scores
from trustlab.store.sweep import Sweep


def compare_sweep(
    sweep: Sweep,
    metric: str | None = None,
    condition: str | None = None,
    baseline: str | None = None,
    task: str | None = None,
) -> Comparison:
    """What `trustlab compare NAME` shows. Raises InputError."""
    return compare(sweep_scores(sweep, metric, condition), baseline, task=task)


def named_scores(
    names: Sequence[str], workspace: str | Path, metric: str | None, condition: str | None
) -> Scores:
    """Of files, of sweeps in the `workspace`, or of both."""
    if all(map(_is_file, names)):
        return read_scores(names, metric, condition)
    if len(set(names)) < len(names):
        raise InputError("a sweep or a file is named twice, which would count its runs twice")
    sources = []
    for name in names:
        if _is_file(name):
            sources.append(read_file(name, metric, condition))
        else:
            sweep = Sweep.open(workspace, name)
            sources.append(Source(name, sweep_scores(sweep, metric, condition), sweep))
    return joined(sources, apart=True)


def _is_file(name: str) -> bool:
    path = Path(name)
    return path.suffix.lower() in (".csv", ".tsv") or (path.exists() and not path.is_dir())
