"""The pages of docs/tables. Each has the tables that one results page links to, in that page's order."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType

from results import advisor_claims, experience_claims, repair, tables
from results.claims import Claim
from results.markdown import claims_table, tally
from results.summary import Summary

DOCS = Path(__file__).parent.parent / "docs"
PAPERS = {"advisor": advisor_claims, "mtr": experience_claims}
_NOTE = "`python -m results` writes this page. [Results](../results.md) explains it."
_LINK = re.compile(r"^#+ (.*)|\(tables/([\w-]+)\.md#([\w-]+)\)", re.MULTILINE)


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
    """Raises KeyError unless each table is linked to exactly once."""
    unplaced, pages = makers(), {}
    for page in sorted(DOCS.glob("results-*.md")):
        titles = []
        for heading, file, table in _LINK.findall(page.read_text(encoding="utf-8")):
            if heading:
                titles.append(heading)
                continue
            top = f"# {titles[0]}: tables\n\n{_NOTE}\n"
            anchor = re.sub(r"[^\w -]", "", titles[-1].lower()).replace(" ", "-")
            entry = (
                f"\n## {table}\n\nFor [{titles[-1]}](../{page.name}#{anchor})\n\n{unplaced.pop(table)()}\n"
            )
            pages[DOCS / f"tables/{file}.md"] = pages.get(DOCS / f"tables/{file}.md", top) + entry
    if unplaced:
        raise KeyError(f"no page links to {', '.join(unplaced)}")
    return pages
