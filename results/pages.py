"""The pages of docs/papers/tables, as `results.contents` lays them out."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType

from results import advisor_claims, experience_claims, repair, tables
from results.claims import Claim
from results.contents import PAGES
from results.markdown import claims_table, tally
from results.summary import Summary

FOLDER = Path(__file__).parent.parent / "docs/papers/tables"
PAPERS = {"advisor": advisor_claims, "mtr": experience_claims}


def _section(paper: ModuleType, name: str) -> str:
    sweep, claims = paper.SECTIONS[name]
    command = "python -m results.overhead" if sweep == "overhead" else f"trustlab run {sweep}"
    return claims_table(command, list(claims(Summary(sweep))), paper.SEEDS)


def every_claim(paper: ModuleType) -> Iterator[Claim]:
    for sweep, claims in paper.SECTIONS.values():
        yield from claims(Summary(sweep))


def makers() -> dict[str, Callable[[], str]]:
    found = tables.TABLES | repair.TABLES
    for prefix, paper in PAPERS.items():
        found |= {f"{prefix}-claims-{name}": partial(_section, paper, name) for name in paper.SECTIONS}
        found[f"{prefix}-claims-tally"] = lambda paper=paper: tally(list(every_claim(paper)), paper.SEEDS)
    return found


def filled() -> dict[Path, str]:
    """Raises KeyError unless each table has exactly one place."""
    unplaced, pages = makers(), {}
    for name, (title, legend, sections) in PAGES.items():
        parts = [
            f"# {title}: tables",
            f"`python -m results` writes this page, for [these findings](../{name}.md#findings). {legend}",
        ]
        for section in sections:
            parts += [
                f"## {section.title}",
                section.caption,
                *(unplaced.pop(table)() for table in section.tables),
            ]
        pages[FOLDER / f"{name}.md"] = "\n\n".join(filter(None, parts)) + "\n"
    if unplaced:
        raise KeyError(f"no page has {', '.join(unplaced)}")
    return pages
