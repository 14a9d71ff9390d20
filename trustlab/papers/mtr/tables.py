"""The tables of Zhang, Yao, Li and Yang, "Learning to Trust Experience", and the audit of rewards."""

import math
from collections.abc import Iterator
from statistics import fmean, median, stdev

from trustlab.plugin.figures import Arm, Block, Digits, NothingToDraw, Table, View

PUBLISHED = {
    ("uniform", "ppo"): ("Tables 2 and 4", 804.6, 136.6, 383.1),
    ("uniform", "kl"): ("Table 4", 836.5, 77.6, 710.7),
    ("uniform", "kl+entropy"): ("Tables 2 and 4", 854.4, 103.3, 633.5),
    ("state", "ppo"): ("Table 3", 1054.0, 181.6, math.nan),
    ("state", "sd-ppo"): ("Table 3", 1914.3, 158.4, math.nan),
}
"""On HalfCheetah-v4 with 30% of rewards corrupted: the mean return, its deviation and the worst case."""
CAPTION = (
    "A seed's return and worst return are the mean and the least of its last ten evaluations. Means over n "
    "seeds ± their 95% intervals; SD is between seeds. AUROC is how well distrust picks out corrupted "
    "rewards."
)

AUDIT_CAPTION = (
    "The share of rewards is a mean over the arm's runs, and the steps are medians over those that look "
    "corrupted. Only junk is found: rewards that nearby transitions contradict, and that vary over a range."
)


def returns(sweep: View) -> Iterator[Block]:
    """Zhang, Yao, Li and Yang's Tables 2 to 4. The paper's rows go with the arms that have its task,
    corruption and regulator.
    """
    arms = sweep.arms
    found = [[sweep.estimate(arm, m) for m in ("return", "worst_return", "corruption_auroc")] for arm in arms]
    digits, share = Digits(mean for mean, _, _ in found), Digits(decimals=2)
    rows, quoted = [], set()
    for arm, (mean, worst, auroc) in zip(arms, found, strict=True):
        scores = _scores(sweep, arm, "return")
        deviation = digits.number(stdev(scores) if len(scores) > 1 else math.nan)
        cells = digits.with_margin(mean), deviation, digits.with_margin(worst), share.with_margin(auroc)
        rows.append([arm.name, str(mean.n), *cells])
        if published := _published(arm):
            quoted.add(len(rows))
            rows.append([f"  paper, {published[0]}", "5", *map(Digits(decimals=1).number, published[1:]), ""])
    caption = CAPTION + " The paper trains for 300,000 steps." * bool(quoted) + sweep.left_out(arms)
    header = ["Arm", "n", "Return", "SD", "Worst return", "AUROC"]
    title = "Returns, as in Tables 2 to 4 of Zhang et al."
    yield Table("returns", title, caption, header, rows, "lrrrrr", frozenset(quoted))


def _scores(sweep: View, arm: Arm, metric: str) -> list[float]:
    return list(filter(math.isfinite, sweep.scores(arm, metric).values()))


def _published(arm: Arm) -> tuple[str, float, float, float] | None:
    corruption, trust = arm.setting("env.corruption"), arm.setting("agent.trust")
    task = arm.settings.env.id, arm.settings.agent.kind
    if task != ("HalfCheetah-v4", "ppo") or not corruption or corruption.rate != 0.3:
        return None
    if trust is None:
        return PUBLISHED.get((corruption.name, "ppo"))
    parts = trust.monitor, trust.estimator, trust.regulator, trust.losses, trust.interval, trust.window
    if parts != ("dynamics", "mixture", "weight", "policy", 1000, 50):
        return None
    if corruption.name == "state":
        return PUBLISHED["state", "sd-ppo"]
    if trust.descriptors == ("drift",):
        return PUBLISHED.get((corruption.name, "kl"))
    entropy = trust.descriptors == ("drift", "entropy_variance") and arm.setting("agent.state_dependent_std")
    return PUBLISHED.get((corruption.name, "kl+entropy")) if entropy else None


def audit(sweep: View) -> Iterator[Block]:
    """Which runs' rewards look corrupted, when and how much. It needs `agent.trust: audit` or `repair`."""
    rows = []
    for arm in sweep.arms:
        if shares := _scores(sweep, arm, "suspect_share"):
            first, last = _scores(sweep, arm, "suspect_from"), _scores(sweep, arm, "suspect_until")
            steps = [f"{median(each):,.0f}" if each else "" for each in (first, last)]
            rows.append([arm.name, f"{len(first)} of {len(shares)}", f"{fmean(shares):.1%}", *steps])
    if not rows:
        raise NothingToDraw("a finished run with agent.trust set to audit or repair")
    header = ["Arm", "Runs that look corrupted", "Rewards suspected", "From step", "Until step"]
    yield Table("audit", "Do the rewards look corrupted?", AUDIT_CAPTION, header, rows, "lrrrr")
