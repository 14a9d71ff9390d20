"""Numbers and names as a reader meets them."""

import json
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def spoken(name: str) -> str:
    """A metric's or a curve's name as an axis label."""
    return name.replace("_", " ").strip() or name


def duration(seconds: float) -> str:
    """To about two digits."""
    size, unit = (3600, "h") if seconds >= 5400 else (60, "min") if seconds >= 90 else (1, "s")
    amount = seconds / size
    return f"{amount:,.{0 if amount >= 10 else 1 if amount >= 1 else 2}f} {unit}"


def suggestion(word: str, known: Iterable[str], prefix: str = "") -> str:
    """`; did you mean "x"?`, or else the choices."""
    choices = sorted(known)
    containing = [choice for choice in choices if len(word) > 3 and word.lower() in choice.lower()]
    close = sorted(containing, key=len) or get_close_matches(word.lower(), choices, n=1)
    if close:
        return f'; did you mean "{prefix}{close[0]}"?'
    return f"; choose from {', '.join(choices)}" if choices else ""


def listed(names: Iterable[str]) -> str:
    distinct = [f'"{name[:40]}"' for name in dict.fromkeys(names)]
    return ", ".join(distinct[:20]) + (" and more" if len(distinct) > 20 else "")


def abridged(names: Sequence[str], most: int, noun: str = "") -> str:
    """The first `most` names, and a count of the others: `a, b and 3 more files`."""
    others = f" and {len(names) - most:,} more {noun}".rstrip() if len(names) > most else ""
    return ", ".join(names[:most]) + others


def enumerated(names: Sequence[str], noun: str = "") -> str:
    """For a sentence: `a, b and c`, or of over four names, `a, b, c and 2 more`."""
    if len(names) > 4:
        return abridged(names, 3, noun)
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def lookalikes(names: Iterable[str]) -> list[str]:
    """A sentence for each group of names that were probably meant to be one."""
    spellings = defaultdict(list)
    for name in dict.fromkeys(names):
        spellings[" ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())].append(name)
    alike = [names for names in spellings.values() if len(names) > 1]
    return [f"{listed(names)} are spelled differently, and so counted apart." for names in alike]


def shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 60 else f"{text[:57]}..."
