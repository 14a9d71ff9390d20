"""Checks what a careful author would see in a report's figures."""

import itertools

from tests.report.made_up import blocks
from trustlab.report.drawing import figure, styles


def texts_of(drawing):
    """Every label that is drawn. An axis also has labels for ticks beyond its ends."""
    for axes in drawing.axes:
        for axis in (axes.xaxis, axes.yaxis):
            low, high = sorted(axis.get_view_interval())
            for place, tick in zip(axis.get_majorticklocs(), axis.get_major_ticks(), strict=True):
                yield from (tick.label1, tick.label2) if low <= place <= high else ()
            yield axis.label
        yield from (axes.title, *axes.texts)
    yield from (text for legend in drawing.legends for text in legend.get_texts())


def check_labels(sweep):
    """No label overlaps another or the figure's edge, at either width. Gives them all."""
    charts = [block for (kind, _), block in blocks(sweep)[0].items() if kind == "Chart"]
    looks, seen = styles.assign(charts), []
    with figure.own_settings():
        for chart, narrow in itertools.product(charts, (False, True)):
            drawing = figure.draw(chart, styles.of(chart, looks), narrow)
            drawing.draw_without_rendering()
            boxes = [
                (t.get_text(), t.get_window_extent())
                for t in texts_of(drawing)
                if t.get_visible() and t.get_text()
            ]
            assert [text for text, box in boxes if drawing.bbox.count_contains(box.corners()) < 4] == []
            assert [(a[0], b[0]) for a, b in itertools.combinations(boxes, 2) if a[1].overlaps(b[1])] == []
            seen += [text for text, _ in boxes]
    return seen
