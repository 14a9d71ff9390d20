"""What a report holds, in order."""

from collections.abc import Iterable, Iterator

from trustlab.errors import InputError
from trustlab.plugin import installed
from trustlab.plugin.figures import MOST_COLOURED, Block, NothingToDraw, Section, Video, View
from trustlab.report import curves as learning
from trustlab.report import summary
from trustlab.report import summary as naming
from trustlab.report.compare import effects
from trustlab.report.compare import sentences as words
from trustlab.report.compare.result import Comparison
from trustlab.report.sections import account, comparisons, results, studies
from trustlab.report.view import SweepView
from trustlab.spec.sections import Report
from trustlab.store.results import studies as findings
from trustlab.store.run.checkpoint import DamagedCheckpoint
from trustlab.store.sweep import Sweep
from trustlab.usercode import find_code


class Verdict(str):
    """The paragraph that answers the sweep's question. The page sets it off, above the worst seeds."""


def sections(sweep: Sweep, view: SweepView | None = None) -> list[Section]:
    view, figures = view or SweepView(sweep), installed().figures
    arms, asked = view.arms, sweep.manifest.figures
    study, sequential = findings.study(sweep), findings.sequential(sweep)
    found = comparisons.comparison(sweep)
    compared = [found] if isinstance(found, Comparison) else []

    answer: list[Block] = [words.answer(found) if isinstance(found, Comparison) else found]
    if sequential:
        answer = [sequential["sentence"]]
    elif study and study["confirmation"]:
        answer = list(studies.answer(study))
    leading = [said for comparison in compared for said in effects.headline(comparison.effects)]
    answer[:1] = [*leading, Verdict(answer[0])]
    if findings.is_study(sweep) and not (study and study["finished"]):
        answer.append("The study is not finished: running it again goes on from here.")
    answer += [block for comparison in compared for block in comparisons.across_tasks(comparison)]
    answer += [summary.headline(sweep, arms)] if arms else []
    answer += [each for comparison in compared for each in comparison.warnings if each != words.SCALES_DIFFER]
    order = [name for comparison in compared for name in comparison.ranking]
    curves = view.stored_curves
    replaced = any(figures[name].replaces_curves for name in asked if name in figures)
    places = () if replaced and curves.asked == Report() else range(len(learning.main_curves(curves, arms)))
    learnt = [chart for place in places if (chart := learning.chart(curves, arms, order, place))]
    curve_names = dict.fromkeys(name for arm in arms for name in curves.of(arm))

    parts: dict[str, Iterable[Block]] = {
        "Answer": answer,
        "Effects": (block for comparison in compared for block in comparisons.effect_blocks(comparison)),
        "Study": studies.study(study) if study else (),
        "Seeds until decided": studies.sequential(sequential) if sequential else (),
        "Figures": (block for name in asked for block in _figure(name, view)),
        "Training": [*learnt, *results.asked_for(sweep, arms, curve_names)],
        "Videos": _videos(sweep),
        "Scores": (
            b for part in (results.every_seed, results.grid, results.other_scores) for b in part(sweep, arms)
        ),
        "Comparisons": (block for comparison in compared for block in comparisons.details(comparison)),
        "Lost runs": account.lost_runs(sweep),
        "Cost": account.cost(sweep),
        "Reproduce": account.reproduction(sweep),
    }
    return [Section(title, blocks) for title, part in parts.items() if (blocks := list(part))]


def _figure(name: str, view: View) -> Iterator[Block]:
    try:
        if name not in installed().figures:
            raise NothingToDraw("the plugin that has it")
        yield from find_code(installed().figures[name].draw)(view)
    except NothingToDraw as lack:
        yield f'The figure "{name}" is not drawn: it needs {lack}.'
    except (InputError, DamagedCheckpoint) as error:
        yield f'The figure "{name}" is not drawn: {error}.'


def coloured_first(sweep: Sweep) -> list[str]:
    """A few arms take the colours in the spec's order, whichever figures they appear in."""
    names = list(dict.fromkeys(map(naming.display_name, findings.comparable_arms(sweep))))
    return names if len(names) <= MOST_COLOURED else []


# JOINED The videos that `trustlab video` has recorded.


INDEX = "videos.json"
MOST_BYTES = 20_000_000
"""Of all that a page embeds, so that it can still be mailed."""


def _videos(sweep: Sweep) -> Iterator[Block]:
    room = MOST_BYTES
    for video in (sweep.read(INDEX) or {}).get("videos", ()):
        content = sweep.folder.read(video["file"])
        if content and len(content) <= room:
            room -= len(content)
            yield Video(video["file"], video["caption"], content)
        elif content:
            yield f"{video['file']} is left out, to keep this page small: {video['caption']}"
