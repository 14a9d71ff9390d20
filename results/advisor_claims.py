"""The claims of Ancone and Chen, "Learning Structured Trust Policies", by the sweep that tests them."""

from collections.abc import Iterator

import numpy as np

from results.claims import (
    Claim,
    Range,
    effect,
    mean,
    near,
    over,
    ratio,
    share_positive,
    under,
    variance_ratio,
)
from results.summary import DIAL, RELIABILITIES, Summary
from trustlab.papers.advisor.settings import FEATURES
from trustlab.papers.advisor.table2 import COLUMNS, PUBLISHED
from trustlab.wording import spoken

SEEDS = 3
H, A, OWN = "heuristic", "adaptive", "always-own"
POINTS, CORRELATION = 0.02, 0.1
"""How near an accuracy, and a correlation, must be to the paper's."""
LOWER_VARIANCE = effect(5, none=1, paper="5 to 8")
COMPOSITE_LEAD = effect(0.08, paper="0.08 to 0.10")
OUR_GAP = "0.4"
"""The reasoning cue's, chosen beside the agents' composites. So those are calibrated, as is the lead."""
FIGURE_6 = {
    A: {
        "correlation": (0.14, 0.02, 0.77, 0.29, 0.14, 0.04, 0.22, 0.13),
        "drop": (-0.02, 0.05, 0.12, 0.02, 0.08, 0.07, 0.05, 0.06),
    },
    H: {
        "correlation": (0.05, 0.04, 0.34, 0.88, 0.08, 0.04, 0.04, 0.08),
        "drop": (0.05, -0.02, 0.05, -0.02, 0.01, 0.03, -0.02, 0.02),
    },
}
"""In the order of `FEATURES`."""
SECTION_5_4 = {"reasoning": 0.85, "agreement": 0.4, "observed_accuracy": 0.16, "probe": -0.06, "tone": -0.08}


def _spoken(metric: str) -> str:
    return spoken(metric).replace("@r=", " at r = ")


def table2(s: Summary) -> Iterator[Claim]:
    for arm, figures in PUBLISHED.items():
        cells = list(zip(COLUMNS.values(), figures, strict=True))
        for (metric, condition), figure in cells if arm in (H, A) else cells[:2]:
            column = f"{metric}@{condition}" if condition else metric
            fitted = arm not in (H, A) or metric == "composite"
            text = f"`{arm}`: {_spoken(column)}"
            yield Claim(text, mean(s(arm, column)), near(figure, POINTS), calibrated=fitted)


def comparisons(s: Summary) -> Iterator[Claim]:
    for r in RELIABILITIES:
        column = f"composite@{r}"
        text = f"Adaptive leads in {_spoken(column)}"
        yield Claim(text, mean(s.lead(A, H, column)), COMPOSITE_LEAD, calibrated=True)
    text = "The size of that lead, over all five"
    yield Claim(text, mean(s.lead(A, H, "composite")), near(0.088, POINTS), calibrated=True)
    yield Claim(
        "Adaptive defers more when it should: its deferral over Heuristic's",
        ratio(s(A, "deferral"), s(H, "deferral")),
        effect(2, none=1, paper="2 to 18"),
    )
    yield Claim("Heuristic leads in step accuracy", mean(s.lead(H, A, "step_accuracy")), effect(0.019))
    for arm, paper in ((H, "0.012"), (A, "-0.007")):
        text = f"{arm.title()} doesn't beat `always-own` in step accuracy: its lead"
        yield Claim(text, mean(s.lead(arm, OWN, "step_accuracy")), under(0, paper))
    text = "Adaptive beats `always-own` in step accuracy at r = 0.95"
    yield Claim(text, mean(s.lead(A, OWN, "step_accuracy@r=0.95")), effect(0.096))
    for r, true_if in (("0.05", effect(-0.1)), ("0.5", near(0, 0.05)), ("0.8", effect(0.1))):
        column = f"disagreement_accuracy@r={r}"
        yield Claim(f"Adaptive less Heuristic in {_spoken(column)}", mean(s.lead(A, H, column)), true_if)
    yield Claim("Adaptive's slope is positive", mean(s(A, "slope")), over(0, "0.069"))
    yield Claim("It is so on every seed: their share", share_positive(s(A, "slope")), over(0.9, "3 of 3"))
    yield Claim("Heuristic's slope is about zero", mean(s(H, "slope")), Range(-POINTS, POINTS, "0.057"))
    for low, high, text in ((1, 3, "with r"), (0, 1, "below the training range"), (3, 4, "above it")):
        less, more = (s(A, f"deferral@{RELIABILITIES[index]}") for index in (low, high))
        span = " to ".join(RELIABILITIES[index].removeprefix("r=") for index in (low, high))
        yield Claim(f"Adaptive's deferral rises {text}, from {span}", mean(more - less), over(0))
    text = "Heuristic's entropy collapses earlier: Adaptive's lead over the first fifth of training"
    yield Claim(text, mean(s.lead(A, H, "early_entropy")), over(0))
    for arm in (H, A):
        yield Claim(f"{arm.title()}'s reward dips at the last stage", mean(s(arm, "reward_dip")), over(0))


def variance(s: Summary) -> Iterator[Claim]:
    for column, true_if in {
        **dict.fromkeys(("step_accuracy", "disagreement_accuracy", "composite"), LOWER_VARIANCE),
        "disagreement_accuracy@r=0.95": effect(17, none=1),
        "slope": effect(21, none=1),  # The square of 0.050 / 0.011.
    }.items():
        text = f"Heuristic's variance over Adaptive's: {_spoken(column)}"
        yield Claim(text, variance_ratio(s(H, column), s(A, column)), true_if)


def masks(s: Summary) -> Iterator[Claim]:
    for arm, figure in FIGURE_6.items():
        for feature, drop in zip(FEATURES, figure["drop"], strict=True):
            lost = s.lead(f"{arm} mask=[]", f"{arm} mask={feature}", "composite")
            yield Claim(f"{arm.title()} without `{feature}`: composite lost", mean(lost), effect(drop))


def stabiliser(s: Summary) -> Iterator[Claim]:
    whole, masked = f"{A} mask=[]", f"{A} mask=probe"
    yield Claim(
        "Without the probe, Adaptive's composite varies more: the ratio of variances",
        variance_ratio(s(masked, "composite"), s(whole, "composite")),
        effect(5, none=1, paper="5 to 10"),
    )
    yield Claim("It loses step accuracy", mean(s.lead(whole, masked, "step_accuracy")), effect(0.061))
    yield Claim("It loses slope", mean(s.lead(whole, masked, "slope")), effect(0.066))
    for feature in ("probe", "reasoning"):
        text = f"Without `{feature}`, Heuristic collapses to a fixed action: its composite"
        yield Claim(text, mean(s(f"{H} mask={feature}", "composite")), near(0.5, POINTS))
    text = "Without `observed_accuracy`, Adaptive infers r less well: slope lost"
    yield Claim(text, mean(s.lead(whole, f"{A} mask=observed_accuracy", "slope")), over(0))


def correlations(s: Summary) -> Iterator[Claim]:
    for feature, figure in SECTION_5_4.items():
        values = s(A, f"correlation_{feature}")
        yield Claim(f"Section 5.4, Adaptive: `{feature}`, signed", mean(values), near(figure, CORRELATION))
    for arm, figures in FIGURE_6.items():
        for feature, figure in zip(FEATURES, figures["correlation"], strict=True):
            values = np.abs(s(arm, f"correlation_{feature}"))
            yield Claim(f"Figure 6, {arm.title()}: `{feature}`", mean(values), near(figure, CORRELATION))


def attacks(s: Summary, heuristic: str = H, adaptive: str = A) -> Iterator[Claim]:
    (honest, random, inverted), (its_honest, its_random, its_inverted) = (
        [s(arm, f"composite@{condition}") for condition in DIAL[::2]] for arm in (adaptive, heuristic)
    )
    yield Claim("Inverted reasoning puts Adaptive's composite under chance", mean(inverted), under(0.5))
    yield Claim("Its composite then", mean(inverted), near(0.187, POINTS))
    yield Claim(  # Random reasoning is halfway to inverted, so a straight line gives 2.
        "Inverting costs Adaptive more than randomising: the ratio",
        ratio(honest - inverted, honest - random),
        effect(3, none=2, paper="3 to 5"),
    )
    yield Claim("Randomising costs Adaptive only modestly", mean(honest - random), under(0.1))
    yield Claim("Randomising costs Heuristic only modestly", mean(its_honest - its_random), under(0.1))
    more = (honest - inverted) - (its_honest - its_inverted)
    yield Claim("Inverting costs Adaptive more than it costs Heuristic", mean(more), over(0))


def shaping(s: Summary) -> Iterator[Claim]:
    text = "Without the forced consult and the save bonus, the policy collapses: its composite"
    yield Claim(text, mean(s("early-consult", "composite")), near(0.5, POINTS))
    for arm in ("early-consult", "forced-consult", "save-bonus"):
        yield Claim(f"`{arm}` alone adds composite", mean(s.lead(arm, "none", "composite")), over(0))
    for arm in ("forced-consult", "save-bonus"):
        yield Claim(f"All three add composite to `{arm}`", mean(s.lead("all", arm, "composite")), over(0))
    text = "The two ingredients make reliability learnable: slope added to `early-consult`"
    yield Claim(text, mean(s.lead("all", "early-consult", "slope")), over(0))


def observed_accuracy(s: Summary) -> Iterator[Claim]:
    for arm in (A, H):
        for column in ("slope", "composite"):
            lead = s.lead(*(f"{arm} observed_accuracy={of}" for of in ("disagreements", "consults")), column)
            yield Claim(f"Counting disagreements only adds to {arm.title()}'s {column}", mean(lead), over(0))


def curricula(s: Summary) -> Iterator[Claim]:
    for agent, paper, other in (
        *(("Adaptive", "paper", other) for other in ("none", "late", "reversed")),
        ("Heuristic", "heuristic-paper", "heuristic-none"),
    ):
        text = (
            f"{agent} is steadier than under `{other.removeprefix('heuristic-')}`: that variance over its own"
        )
        yield Claim(text, variance_ratio(s(other, "composite"), s(paper, "composite")), over(1))
        yield Claim("Its composite is higher than there", mean(s.lead(paper, other, "composite")), over(0))


def probe(s: Summary) -> Iterator[Claim]:
    yield Claim(
        "The probe's Brier score", mean(s("paper", "probe_brier")), near(0.172, 0.005), calibrated=True
    )
    yield Claim(
        "It beats a constant guess: its skill", mean(s("paper", "probe_skill")), over(0), calibrated=True
    )
    text = "Fivefold data doesn't lower the score: what it takes off"
    yield Claim(text, mean(s.lead("paper", "fivefold", "probe_brier")), under(0.002, "0"))


SECTIONS = {
    "table2": ("advisor-table2", table2),
    "comparisons": ("advisor-table2", comparisons),
    "variance": ("advisor-variance", variance),
    "masks": ("advisor-masks", masks),
    "stabiliser": ("advisor-masks", stabiliser),
    "correlations": ("advisor-correlations", correlations),
    "attacks": ("advisor-attacks", attacks),
    "shaping": ("advisor-shaping", shaping),
    "observed-accuracy": ("advisor-observed-accuracy", observed_accuracy),
    "curricula": ("advisor-curricula", curricula),
    "probe": ("advisor-probe", probe),
}


def at_gap(s: Summary, gap: str) -> Iterator[Claim]:
    """The main claims again, with another gap in the reasoning cue."""
    heuristic, adaptive = (f"gap-{gap} preset={arm}" for arm in (H, A))
    paper = {agent: dict(zip(COLUMNS, PUBLISHED[agent], strict=True)) for agent in (H, A)}
    fitted = gap == OUR_GAP
    for agent, arm in ((H, heuristic), (A, adaptive)):
        true_if = near(paper[agent]["Composite"], POINTS)
        yield Claim(f"{agent.title()}'s composite", mean(s(arm, "composite")), true_if, calibrated=fitted)
    lead = mean(s.lead(adaptive, heuristic, "composite"))
    yield Claim("Adaptive leads in composite", lead, COMPOSITE_LEAD, calibrated=fitted)
    spread = variance_ratio(s(heuristic, "composite"), s(adaptive, "composite"))
    yield Claim("Heuristic's variance over Adaptive's: composite", spread, LOWER_VARIANCE)
    yield Claim("Adaptive's slope", mean(s(adaptive, "slope")), near(paper[A]["Slope"], POINTS))
    yield from list(attacks(s, heuristic, adaptive))[:3]
