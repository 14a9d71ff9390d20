"""Text that fits its place."""

import textwrap
from functools import cache

from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.font_manager import FontProperties

SIZE = 8


@cache
def _ruler() -> RendererAgg:
    return RendererAgg(1, 1, 200)


@cache
def _advance(character: str) -> float:
    def measured(text: str) -> float:
        return _ruler().get_text_width_height_descent(text, FontProperties(size=SIZE), False)[0] / 200

    return measured(f"|{character}|") - measured("||")


def width(text: str) -> float:
    """In inches, of its longest line."""
    return max(sum(map(_advance, line)) for line in text.split("\n"))


def fitted(text: str, inches: float, lines: int = 1) -> str:
    """Wrapped to `inches`. If `lines` are too few for it, it loses its middle: names differ at their ends."""
    text = " ".join(text.split())
    if width(text) <= inches:
        return text
    columns = max(4, int(0.94 * len(text) * inches / width(text)))
    kept = min(len(text), columns * lines)
    while True:
        shown = text if kept == len(text) else f"{text[: kept // 2]}…{text[len(text) - (kept - 1) // 2 :]}"
        if len(wrapped := textwrap.wrap(shown, columns)) <= lines:
            return "\n".join(wrapped)
        kept -= 1


def tick(value: float, _position: int | None = None) -> str:
    """Such as 400k or 1e−5."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1000 * size and abs(value) >= 1e4:
            return f"{value / size:.6g}{suffix}".replace("-", "−")
    return f"{value:z.7g}".replace("e-0", "e-").replace("e+", "e").replace("-", "−")
