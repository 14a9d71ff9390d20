"""What a report holds, in order."""

from collections.abc import Callable, Iterable, Iterator

from trustlab.errors import InputError
from trustlab.report import account, results, searches, summary, verdict
from trustlab.report import arms as naming
from trustlab.report import curves as learning
from trustlab.report.blocks import Block, Section
from trustlab.report.compare_result import Comparison
from trustlab.report.papers import NothingToDraw, advisor, experience, returns, table2
from trustlab.spec.figures import Figure
from trustlab.store import findings
from trustlab.store.checkpoint import DamagedCheckpoint
from trustlab.store.sweep import Sweep

FIGURES: dict[Figure, Callable[[Sweep, learning.Curves], Iterable[Block]]] = {
    "table2": lambda sweep, _: [table2.table(sweep)],
    "training": advisor.training,
    "accuracies": advisor.accuracies,
    "episodes": advisor.episodes,
    "features": advisor.features,
    "ablation": advisor.ablation,
    "attacks": advisor.attacks,
    "probe": advisor.probe,
    "belief": experience.belief,
    "trust": experience.trust,
    "labels": experience.labels,
    "returns": returns.returns,
    "interval": experience.interval,
    "descriptors": experience.descriptors,
}
SHOW_TRAINING = {"training", "belief", "labels"}
"""The figures that stand in for the usual learning curves."""


def sections(sweep: Sweep) -> list[Section]:
    arms, curves = findings.comparable(sweep), learning.Curves(sweep)
    asked = list(dict.fromkeys(sweep.manifest.spec.get("figures") or ()))
    study, sequential = findings.study(sweep), findings.sequential(sweep)
    found = verdict.comparison(sweep)
    compared = [found] if isinstance(found, Comparison) else []

    answer: list[Block] = [verdict.answer(found) if isinstance(found, Comparison) else found]
    if sequential:
        answer = [sequential["sentence"]]
    elif study and study["confirmation"]:
        answer = [study["confirmation"]["sentence"]]
    if findings.is_study(sweep) and not (study and study["finished"]):
        answer.append("The study is not finished: running it again goes on from here.")
    answer += [summary.headline(sweep, arms)] if arms else []
    for comparison in compared:
        answer += [*comparison.warnings, *verdict.pooled(comparison)]
    order = [name for comparison in compared for name in comparison.arms]
    learnt = None if SHOW_TRAINING & set(asked) else learning.chart(curves, arms, order)

    parts: dict[str, Iterable[Block]] = {
        "Answer": answer,
        "Study": searches.study(study) if study else (),
        "Seeds until decided": searches.sequential(sequential) if sequential else (),
        "The papers' figures": (block for name in asked for block in _figure(name, sweep, curves)),
        "Training": [learnt] if learnt else (),
        "Scores": (
            b for part in (results.every_seed, results.grid, results.other_scores) for b in part(sweep, arms)
        ),
        "Comparisons": (block for comparison in compared for block in verdict.details(comparison)),
        "Lost runs": account.lost_runs(sweep),
        "Cost": account.cost(sweep),
        "Reproduce": account.reproduction(sweep),
    }
    return [Section(title, blocks) for title, part in parts.items() if (blocks := list(part))]


def _figure(name: Figure, sweep: Sweep, curves: learning.Curves) -> Iterator[Block]:
    try:
        yield from FIGURES[name](sweep, curves)
    except NothingToDraw as lack:
        yield f'The figure "{name}" is not drawn: it needs {lack}.'
    except (InputError, DamagedCheckpoint) as error:
        yield f'The figure "{name}" is not drawn: {error}.'


def coloured_first(sweep: Sweep) -> list[str]:
    """A few arms take the colours in the spec's order, whichever figures they appear in."""
    names = list(dict.fromkeys(map(naming.name, findings.comparable(sweep))))
    return names if len(names) <= naming.MOST_COLOURED else []
