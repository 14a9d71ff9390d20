"""What a report holds, in order."""

from collections.abc import Iterable, Iterator

from trustlab.errors import InputError
from trustlab.plugin import installed
from trustlab.plugin.figures import MOST_COLOURED, Block, NothingToDraw, Section, Video, View
from trustlab.report import summary
from trustlab.report.compare import effects, sentences
from trustlab.report.compare.result import Comparison
from trustlab.report.sections import account, comparisons, curves, results, studies
from trustlab.report.view import SweepView
from trustlab.spec.sections import Report
from trustlab.store.results import studies as stored
from trustlab.store.run.checkpoint import DamagedCheckpoint
from trustlab.store.sweep import Sweep
from trustlab.usercode import find_code

VIDEOS = "videos.json"
MOST_BYTES = 20_000_000
"""Of all the videos that a page embeds, so that it can still be mailed."""


class Verdict(str):
    """The paragraph that answers the sweep's question. The page sets it off, above the worst seeds."""


def sections(view: SweepView) -> list[Section]:
    sweep, arms = view.sweep, view.arms
    study, sequential = stored.study(sweep), stored.sequential(sweep)
    found = comparisons.comparison(sweep)
    compared = found if isinstance(found, Comparison) else None
    parts: dict[str, Iterable[Block]] = {
        "Answer": _answer(view, found),
        "Effects": comparisons.effect_blocks(compared) if compared else (),
        "Study": studies.study(study) if study else (),
        "Seeds until decided": studies.sequential(sequential) if sequential else (),
        "Figures": (block for name in sweep.manifest.figures for block in _figure(name, view)),
        "Training": _training(view, compared.ranking if compared else []),
        "Videos": _videos(sweep),
        "Scores": (
            b for part in (results.every_seed, results.grid, results.other_scores) for b in part(sweep, arms)
        ),
        "Comparisons": comparisons.details(compared) if compared else (),
        "Lost runs": account.lost_runs(sweep),
        "Cost": account.cost(sweep),
        "Reproduce": account.reproduction(sweep),
    }
    return [Section(title, blocks) for title, part in parts.items() if (blocks := list(part))]


def _answer(view: SweepView, found: Comparison | str) -> Iterator[Block]:
    """`found` is the comparison of the arms, or why there is none."""
    sweep, study = view.sweep, stored.study(view.sweep)
    compared = found if isinstance(found, Comparison) else None
    yield from effects.headline(compared.effects) if compared else ()
    if sequential := stored.sequential(sweep):
        yield Verdict(sequential["sentence"])
    elif study and study["confirmation"]:
        sentence, *details = studies.answer(study)
        yield from (Verdict(sentence), *details)
    else:
        yield Verdict(sentences.answer(compared) if compared else found)
    if stored.is_study(sweep) and not (study and study["finished"]):
        yield "The study is not finished: running it again goes on from here."
    yield from comparisons.across_tasks(compared) if compared else ()
    if view.arms:
        yield summary.headline(sweep, view.arms)
    if compared:
        yield from (each for each in compared.warnings if each != sentences.SCALES_DIFFER)


def _training(view: SweepView, ranking: list[str]) -> Iterator[Block]:
    figures, arms = installed().figures, view.arms
    replaced = any(figures[name].replaces_curves for name in view.sweep.manifest.figures if name in figures)
    places = () if replaced and view.asked == Report() else range(len(curves.main_curves(view, arms)))
    yield from filter(None, (curves.chart(view, arms, ranking, place) for place in places))
    yield from results.asked_for(view)


def _figure(name: str, view: View) -> Iterator[Block]:
    try:
        if name not in installed().figures:
            raise NothingToDraw("the plugin that has it")
        yield from find_code(installed().figures[name].draw)(view)
    except NothingToDraw as lack:
        yield f'The figure "{name}" is not drawn: it needs {lack}.'
    except (InputError, DamagedCheckpoint) as error:
        yield f'The figure "{name}" is not drawn: {error}.'


def _videos(sweep: Sweep) -> Iterator[Block]:
    room = MOST_BYTES
    for video in (sweep.read(VIDEOS) or {}).get("videos", ()):
        content = sweep.folder.read(video["file"])
        if content and len(content) <= room:
            room -= len(content)
            yield Video(video["file"], video["caption"], content)
        elif content:
            yield f"{video['file']} is left out, to keep this page small: {video['caption']}"


def coloured_first(sweep: Sweep) -> list[str]:
    """A few arms take the colours in the spec's order, whichever figures they appear in."""
    names = list(dict.fromkeys(map(summary.display_name, stored.comparable_arms(sweep))))
    return names if len(names) <= MOST_COLOURED else []
