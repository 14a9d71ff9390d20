"""The tables that test no claim: the levels behind the verdicts, and what goes past the papers."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from results import advisor_claims, experience_claims
from results.claims import Claim, mean
from results.markdown import levels, shown, table, verdict
from results.summary import DIAL, MOVING, Summary, at
from trustlab.report.compare.effects import find, labels_from_names
from trustlab.report.compare.scores import Score, Scores
from trustlab.report.sections import comparisons

HEADLINE = {"Step accuracy": "step_accuracy", "Composite": "composite"}
SLOPED = HEADLINE | {"Slope": "slope"}
RETURNS = {"Return": "return", "Worst return": "worst_return", "AUROC": "corruption_auroc"}
TRUST = {"Trust to 30%": "trust_early", "30% to 70%": "trust_middle", "After 70%": "trust_late"}
CEILINGS = {
    "step_accuracy": ("bayes-accuracy", "oracle-accuracy"),
    "disagreement_accuracy": ("bayes-disagreement", "oracle-accuracy"),  # Given r, they decide alike.
    "composite": ("bayes-composite", "oracle-composite"),
}


def _side_by_side(columns: Mapping[str, Iterable[Claim]]) -> str:
    """The same claims under several readings of the paper."""
    rows = [
        [claims[0].text, *(f"{shown(claim.statistic)}: {verdict(claim)}" for claim in claims)]
        for claims in zip(*columns.values(), strict=True)
    ]
    return table(["Claim", *columns], rows)


def cue_gap() -> str:
    s = Summary("advisor-cue-gap")
    return _side_by_side({f"Gap {gap}": advisor_claims.at_gap(s, gap) for gap in ("0.2", "0.4", "0.6")})


def figure3_readings() -> str:
    sweeps = {"Fitted to all samples": "mtr-history", "An update is a minibatch": "mtr-snapshots"}
    return _side_by_side({k: experience_claims.dip_and_recovery(Summary(name)) for k, name in sweeps.items()})


def table3_readings() -> str:
    s = Summary("mtr-table3-readings")
    arms = {
        "An update is a minibatch": ("sd-minibatch", "ppo"),
        "Corrupted throughout": ("sd-throughout", "ppo-throughout"),
        "The region is by pitch": ("sd-pitch", "ppo-pitch"),
    }
    return _side_by_side({k: experience_claims.table3_reading(s, *pair) for k, pair in arms.items()})


def distances() -> str:
    s = Summary("advisor-ceilings")
    rows = [
        [f"`{agent}`", f"`{metric}`", *(shown(mean(s.lead(r, agent, metric))) for r in ("follow-cue", *best))]
        for agent in ("heuristic", "adaptive")
        for metric, best in CEILINGS.items()
    ]
    return table(["Agent", "Metric", "Below the cue", "Below the Bayes filter", "Below the oracle"], rows)


def memory() -> str:
    """An agent that infers reliability follows right advice more often where that is high."""
    s = Summary("advisor-memory")
    columns = {
        arm: [
            *(s(arm, metric) for metric in HEADLINE.values()),
            s(arm, "deferral@r=0.95") - s(arm, "deferral@r=0.05"),
        ]
        for arm in s.arms
    }
    rows = {f"`{arm}`": values for arm, values in columns.items()}
    for arm in ("neither", "memory", "both", "last-step", "bayes-accuracy"):
        rows[f"`{arm}` less `features`"] = [
            x - y for x, y in zip(columns[arm], columns["features"], strict=True)
        ]
    cells = [[name, *(shown(mean(each)) for each in values)] for name, values in rows.items()]
    return table(["Agent", *HEADLINE, "Deferral at r = 0.95, less at 0.05"], cells)


def tradeoff() -> str:
    """The target is Heuristic's step accuracy with Adaptive's composite, on the same episodes."""
    s, agents, rows = Summary("advisor-tradeoff"), Summary("advisor-table2"), []
    target = agents("heuristic", "step_accuracy"), agents("adaptive", "composite")
    for arm in s.arms:
        rule, weight = (label.partition("=")[2] for label in arm.split())
        step, composite, w = s(arm, "step_accuracy"), s(arm, "composite"), float(weight)
        excess = (1 - w) * (target[0] - step) + w * (target[1] - composite)
        rows.append([f"`{rule}`", weight, *(shown(mean(values)) for values in (step, composite, excess))])
    return table(["Rule", "w", "Step accuracy", "Composite", "The target's blend, less this rule's"], rows)


def recorded(sweep: str, unseen: str) -> str:
    s, rows = Summary(sweep), []
    rivals = ("always-own", "always-advisor", "compare-confidences")
    for arm in s.arms:
        for metric in HEADLINE.values() if arm not in rivals and "unseen" not in arm else ():
            rows.append([f"`{arm}`", f"`{metric}`", *(shown(mean(s.lead(arm, r, metric))) for r in rivals)])
    strangers = [
        [f"`{agent}`", f"`{metric}`"]
        + [shown(mean(s(arm, column))) for arm in (f"{agent}-unseen", agent)]
        + [shown(mean(s.lead(f"{agent}-unseen", agent, column))), shown(mean(s(rivals[2], column)))]
        for agent in ("heuristic", "adaptive")
        for metric in HEADLINE.values()
        for column in at(metric, f"advisor={unseen}")
    ]
    header = [f"Advised by `{unseen}`", "Metric", "Never met", "Met", "Difference", f"`{rivals[2]}`"]
    leads = table(["Arm", "Metric", *(f"Over `{rival}`" for rival in rivals)], rows)
    return "\n\n".join([levels(sweep, HEADLINE), leads, table(header, strangers)])


def response(sweep: str, columns: Mapping[str, str]) -> str:
    """A grid's points, each against its first; then any winner against the defaults, on the test seeds."""
    s, rows = Summary(sweep), []
    tested = [arm for arm in s.arms if arm.endswith("-test")]
    points = sorted(set(s.arms) - set(tested), key=lambda arm: float(arm.partition("=")[2] or 0))
    for arm in (*points, *tested):
        other, row = "defaults-test" if arm in tested else points[0], []
        for column in columns.values():
            row += [shown(mean(s(arm, column))), shown(mean(s.lead(arm, other, column))) * (arm != other)]
        rows.append([f"`{arm}`", str(mean(s(arm, column)).estimate.n), *row])
    return table(["Arm", "n", *(name for title in columns for name in (title, "Difference"))], rows)


def effects(sweep: str, column: str) -> str:
    """As `trustlab compare` gives them."""
    s = Summary(sweep)
    runs = [Score(arm, seed, value) for arm in s.arms for seed, value in enumerate(s(arm, column))]
    found, _ = find(Scores(runs, column, labels=labels_from_names(s.arms)))
    shares, means = comparisons.effects_table(found), comparisons.levels_table(found)
    return "\n\n".join(
        [*(effect.sentence for effect in found), *(table(each.header, each.rows) for each in (shares, means))]
    )


TABLES: dict[str, Callable[[], str]] = {
    "cue-gap": cue_gap,
    "figure3-readings": figure3_readings,
    "table3-readings": table3_readings,
    "distances": distances,
    "memory": memory,
    "tradeoff": tradeoff,
    "ceilings": partial(
        levels, "advisor-ceilings", HEADLINE | {"Disagreement accuracy": "disagreement_accuracy"}
    ),
    "frontier": partial(levels, "advisor-frontier", HEADLINE),
    "save-bonus": partial(response, "save-bonus", HEADLINE),
    "k-effect": partial(response, "k-effect", {"Return": "return"}),
    "k-effects-pendulum": partial(effects, "k-effect", "return"),
    "k-effects-halfcheetah": partial(effects, "mtr-interval", "return"),
    "grid-composite": partial(effects, "advisor-grid", "composite"),
    "grid-step-accuracy": partial(effects, "advisor-grid", "step_accuracy"),
    "grid-cells": partial(levels, "advisor-grid", HEADLINE),
    "shaping": partial(levels, "advisor-shaping", SLOPED),
    "curricula": partial(levels, "advisor-curricula", SLOPED),
    "probes": partial(levels, "advisor-probe", {"Brier score": "probe_brier", "Skill": "probe_skill"}),
    "text-probe": partial(levels, "advisor-text-probe", SLOPED),
    "dial": partial(
        levels,
        "advisor-attack-dial",
        dict(zip(("Honest", "0.25", "Random", "0.75", "Inverted"), at("composite", *DIAL), strict=True)),
    ),
    "reliability": partial(
        levels,
        "advisor-reliability",
        HEADLINE | {c.partition(",")[2]: f"step_accuracy@{c}" for c in MOVING},
    ),
    "mmlu-llms": partial(recorded, "mmlu-llms", "gpt-4-turbo"),
    "mmlu-prompts": partial(recorded, "mmlu-prompts", "prompt-9"),
    **{
        name: partial(levels, name, RETURNS)
        for name in ("mtr-table2", "mtr-table3", "mtr-table4", "mtr-walker", "mtr-push")
    },
    "mtr-trust-curves": partial(levels, "mtr-trust-curves", TRUST | {"Return": "return"}),
    "mtr-interval": partial(levels, "mtr-interval", RETURNS | {"Trust's mean step": "trust_roughness"}),
    "mtr-belief": partial(
        levels,
        "mtr-belief",
        {
            "Error": "belief_error",
            "Spread": "belief_spread",
            "Trust": "mean_trust",
            "AUROC": "corruption_auroc",
        },
    ),
    "mtr-lock-in": partial(
        levels,
        "mtr-lock-in",
        {"Accuracy": "accuracy", "Held-out entropy": "test_entropy", "Entropy's AUROC": "entropy_auroc"},
    ),
}
