"""The figures of Zhang, Yao, Li and Yang, "Learning to Trust Experience", and two that explain them."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trustlab.papers.mtr.trust.settings import TRUST_LABEL
from trustlab.plugin.figures import (
    BANDS,
    BARS,
    MEANS,
    MOST_COLOURED,
    MOST_PANELS,
    Arm,
    Block,
    Chart,
    Digits,
    Estimate,
    Lines,
    Mark,
    NothingToDraw,
    Series,
    View,
    along,
    stack,
)
from trustlab.wording import spoken

INTERVAL = "agent.trust.interval"


def _having(sweep: View, curve: str, needs: str) -> list[Arm]:
    if arms := [arm for arm in sweep.arms if curve in sweep.curves(arm)]:
        return arms
    raise NothingToDraw(f"{needs} that has reached a checkpoint")


def belief(sweep: View) -> Iterator[Block]:
    """Zhang, Yao, Li and Yang's Figure 2: one seed's estimate on `trustlab/Belief-v0`."""
    streams: dict[str, list[Arm]] = {}
    for arm in _having(sweep, "belief", "a run on trustlab/Belief-v0"):
        streams.setdefault(arm.settings.env.model_dump_json(), []).append(arm)
    panels = []
    for group in list(streams.values())[: MOST_PANELS // 2]:
        arms, _ = sweep.few(group)
        first = sweep.curves(arms[0])
        # One seed shows the swings, which a mean would smooth away since each has its own stretches.
        seed = min(first["belief"])
        paths = {
            arm.name: path for arm in arms if (path := sweep.curves(arm)["belief"].get(seed)) is not None
        }
        lines = [Series(name, p[:, 0], Estimate(p[:, 1], math.nan, math.nan, 1)) for name, p in paths.items()]
        truth = [Mark("the true value", arms[0].setting("env.truth"))]
        kind = "biased stretches" if arms[0].setting("env.rate") else "no bias"
        biased = _stretches(first["biased"][seed])
        panels.append(Lines(f"{kind}, seed {seed}", "observations", "belief", lines, biased, truth))
        panels.append(
            replace(sweep.panel(arms, "belief_error", f"{kind}, all seeds"), x_label="observations")
        )
    yield Chart("belief", "The belief estimate (Zhang et al., Figure 2)", BANDS, panels)


def _stretches(points: np.ndarray) -> list[Mark]:
    """From the share of biased observations since each point's predecessor."""
    edges = np.concatenate([[0], points[:, 0]])
    changes = np.flatnonzero(np.diff(np.concatenate([[0], points[:, 1] >= 0.5, [0]])))
    return [Mark("biased observations", edges[start], edges[stop]) for start, stop in changes.reshape(-1, 2)]


def trust(sweep: View) -> Iterator[Block]:
    """Zhang, Yao, Li and Yang's Figures 3 to 5. It needs `agent.trust` and `env.corruption`; an arm that
    differs only in having no corruption is the control.
    """
    arms = _having(sweep, "trust", "a run with agent.trust")
    corruptions: dict[tuple[str, str], tuple[Arm, list[Series]]] = {}
    for group in list(along(arms, "env.corruption").values())[:MOST_COLOURED]:
        controls = [arm for arm in group if not arm.setting("env.corruption")]
        for arm in (arm for arm in group if arm not in controls):
            key = arm.task or "", arm.setting("env.corruption").model_dump_json()
            _, lines = corruptions.setdefault(key, (arm, []))
            lines += [sweep.series(shown, "trust") for shown in (*controls[:1], arm)]
    if not corruptions:
        raise NothingToDraw("a run with both agent.trust and env.corruption")
    shown = list(corruptions.values())[:MOST_PANELS]
    titles = [f"{arm.task or ''} {arm.setting('env.corruption.name')}".strip() for arm, _ in shown]
    titles = titles if len(set(titles)) == len(titles) else [arm.name for arm, _ in shown]
    panels = [
        Lines(title, "steps", TRUST_LABEL, lines, sweep.phases([arm]), y_limits=(-0.03, 1.03))
        for title, (arm, lines) in zip(titles, shown, strict=True)
    ]
    title = "Experience trust under each corruption (Zhang et al., Figures 3 to 5)"
    caption = f"{BANDS} Only what differs from a clean control is a response to the corruption."
    yield Chart("trust", title, caption, panels, 2 if len(panels) in (2, 4) else 3, shared_y=True)


def descriptors(sweep: View) -> Iterator[Block]:
    """The descriptors of trusted and of distrusted samples. It needs `agent.trust`."""
    names = dict.fromkeys(
        curve.removesuffix("_distrusted")
        for arm in sweep.arms
        for curve in sweep.curves(arm)
        if curve.endswith("_distrusted")
    )
    panels = []
    for arm in sweep.arms:
        for name in (name for name in names if f"{name}_distrusted" in sweep.curves(arm)):
            lines = [
                sweep.series(arm, f"{name}_{group}", f"{group} samples")
                for group in ("trusted", "distrusted")
                if f"{name}_{group}" in sweep.curves(arm)
            ]
            panels.append(Lines(arm.name, "steps", spoken(name), lines, sweep.phases([arm])))
    if not panels:
        raise NothingToDraw("a run whose monitor has described samples that were then distrusted")
    caption = f"A sample is distrusted when its trust is under a half. {BANDS}"
    caption += f" The first {MOST_PANELS} of {len(panels):,} panels." * (len(panels) > MOST_PANELS)
    columns = 3 if len(names) == 3 else 2
    yield Chart(
        "descriptors", "Why samples were down-weighted", caption, panels[:MOST_PANELS], columns, of_arms=False
    )


def interval(sweep: View) -> Iterator[Block]:
    """Return against K. It needs arms that differ in `agent.trust.interval` alone."""
    scored = [arm for arm in sweep.all_arms if sweep.estimate(arm).n]
    groups = along([arm for arm in scored if arm.setting(INTERVAL)], INTERVAL)
    lines, ks = [], set()
    for name, group in groups.items():
        by_k = dict(sorted({arm.setting(INTERVAL): arm for arm in group}.items()))
        if len(by_k) > 1:
            ks |= set(by_k)
            y = stack([sweep.estimate(arm) for arm in by_k.values()])
            lines.append(Series(name, list(by_k), y, "bars"))
    if not lines:
        raise NothingToDraw(f"finished arms that differ in {INTERVAL} alone")
    plain, _ = sweep.few([arm for arm in scored if not arm.setting("agent.trust")], most=3)
    lines += [Series(arm.name, math.nan, sweep.estimate(arm), "level") for arm in plain]
    metric = spoken(sweep.metric)
    ticks = {float(k): f"{k:,}" for k in sorted(ks)} if len(ks) <= 8 else None
    panel = Lines("", "K, the steps between fits of the mixture", metric, lines, x_ticks=ticks, log_x=True)
    yield Chart("interval", f"{metric} against K", BARS if len(groups) > 1 else MEANS, [panel])


def labels(sweep: View) -> Iterator[Block]:
    """Zhang, Yao, Li and Yang's Figures 6 and 7: entropy on `trustlab/Labels-v0`, and its reliability
    diagram.
    """
    learnt = _having(sweep, "risk", "a run on trustlab/Labels-v0")
    arms, remark = sweep.few(learnt)
    panels = [sweep.panel(arms, name) for name in ("entropy", "accuracy")]
    yield Chart("labels", "Entropy under label bias (Zhang et al., Figure 6)", BANDS + remark, panels)

    lines, aurocs = [], []
    for arm in arms:
        bins = sorted(at for at, names in sweep.conditions(arm).items() if "bin_rate" in names)
        if bins:
            x = [sweep.estimate(arm, "bin_risk", at).value for at in bins]
            y = stack([sweep.estimate(arm, "bin_rate", at) for at in bins])
            lines.append(Series(arm.name, x, y, "bars"))
        if (auroc := sweep.estimate(arm, "entropy_auroc")).n:
            aurocs.append(f"{arm.name} {Digits(decimals=2).with_margin(auroc)}")
    if lines:
        y_label = "share of steps in the first phase"
        panel = Lines("", "risk score, from entropy", y_label, lines, y_limits=(-0.05, 1.05), diagonal=True)
        caption = (
            f"{MEANS} A calibrated score lies on the diagonal. Entropy falls in training whatever the "
            "labels, so read it beside a clean control. "
            f"AUROC of entropy (the paper's is 0.81): {'; '.join(aurocs)}."
        )
        yield Chart("risk", "Entropy's reliability diagram (Zhang et al., Figure 7)", caption, [panel])
