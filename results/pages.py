"""The results pages. Each table stands between `<!-- table NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType

from results import advisor_claims, experience_claims, tables
from results.claims import Claim
from results.markdown import claims_table, tally
from results.summary import Summary

DOCS = Path(__file__).parent.parent / "docs"
PAPERS = {"advisor": advisor_claims, "mtr": experience_claims}
_SLOT = re.compile(r"(<!-- table (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _section(paper: ModuleType, name: str) -> str:
    sweep, claims = paper.SECTIONS[name]
    command = "python -m results.overhead" if sweep == "overhead" else f"trustlab run {sweep}"
    return claims_table(command, list(claims(Summary(sweep))), paper.SEEDS)


def every_claim(paper: ModuleType) -> Iterator[Claim]:
    for sweep, claims in paper.SECTIONS.values():
        yield from claims(Summary(sweep))


def makers() -> dict[str, Callable[[], str]]:
    found = dict(tables.TABLES)
    for prefix, paper in PAPERS.items():
        found |= {f"{prefix}/{name}": partial(_section, paper, name) for name in paper.SECTIONS}
        found[f"{prefix}/tally"] = lambda paper=paper: tally(list(every_claim(paper)), paper.SEEDS)
    return found


def filled() -> dict[Path, str]:
    """Each page, with its tables made anew. Raises KeyError unless each table has exactly one place."""
    unplaced = makers()

    def fill(slot: re.Match[str]) -> str:
        return f"{slot[1]}{unplaced.pop(slot[2])()}\n{slot[3]}"

    pages = {page: _SLOT.sub(fill, page.read_text(encoding="utf-8")) for page in DOCS.glob("results*.md")}
    if unplaced:
        raise KeyError(f"no page has a place for {', '.join(unplaced)}")
    return pages
