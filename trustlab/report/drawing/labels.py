"""Text that fits its place."""

import textwrap
from functools import cache

import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import Formatter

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


class Ticks(Formatter):
    """Such as 400k or 1e−5. Evenly spaced decimals all have the same length."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return _tick(x)

    def format_ticks(self, values: list[float]) -> list[str]:
        texts = [_tick(value) for value in values]
        if len({f"{step:.3g}" for step in np.diff(values)}) > 1 or any(c.isalpha() for c in "".join(texts)):
            return texts
        decimals = max((len(text.partition(".")[2]) for text in texts), default=0)
        return [f"{value:z.{decimals}f}".replace("-", "−") for value in values]


def _tick(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1000 * size and abs(value) >= 1e4:
            return f"{value / size:.6g}{suffix}".replace("-", "−")
    return f"{value:z.7g}".replace("e-0", "e-").replace("e+", "e").replace("-", "−")
