"""The claims of Zhang, Yao, Li and Yang, "Learning to Trust Experience", by the sweep that tests them."""

from collections.abc import Iterator
from functools import partial

from results.claims import Claim, Range, effect, mean, near, over, share_positive, under, variance_ratio
from results.summary import Summary
from trustlab.papers.mtr.tables import PUBLISHED

SEEDS = 5
VISIBLE = 0.05
"""The least change in trust, entropy or AUROC that counts as a response."""


def _gains(s: Summary, name: str, arm: str, ppo: str, row: tuple[str, str]) -> Iterator[Claim]:
    """A row of the paper's tables against its PPO: mean, variance and, where it gives one, worst case."""
    (_, score, deviation, worst), (_, base, base_deviation, base_worst) = (
        PUBLISHED[row],
        PUBLISHED[row[0], "ppo"],
    )
    yield Claim(f"{name} adds return", mean(s.lead(arm, ppo, "return")), effect(round(score - base)))
    yield Claim(
        "It varies less: PPO's variance over its own",
        variance_ratio(s(ppo, "return"), s(arm, "return")),
        effect(round((base_deviation / deviation) ** 2, 2), none=1),
    )
    if worst > 0:
        lead = s.lead(arm, ppo, "worst_return")
        yield Claim("It adds to the worst case", mean(lead), effect(round(worst - base_worst)))


def _controls(s: Summary) -> Iterator[Claim]:
    for control, words in (("sd-shuffled", "the same weights, shuffled"), ("sd-constant", "their mean")):
        if control in s.arms:
            yield Claim(f"Control: it beats {words}", mean(s.lead("sd-ppo", control, "return")), over(0))
    yield _finds_corruption(s, "sd-ppo")


def _finds_corruption(s: Summary, arm: str) -> Claim:
    text = "Control: it trusts corrupted rewards less (AUROC)"
    return Claim(text, mean(s(arm, "corruption_auroc")), over(0.5 + VISIBLE))


def table2(s: Summary) -> Iterator[Claim]:
    yield from _gains(s, "SD-PPO", "sd-ppo", "ppo", ("uniform", "kl+entropy"))
    yield from _controls(s)


def table3(s: Summary) -> Iterator[Claim]:
    yield from _gains(s, "SD-PPO", "sd-ppo", "ppo", ("state", "sd-ppo"))
    yield from _controls(s)


def table3_reading(s: Summary, arm: str, ppo: str) -> Iterator[Claim]:
    yield from _gains(s, "SD-PPO", arm, ppo, ("state", "sd-ppo"))
    yield _finds_corruption(s, arm)


def table4(s: Summary) -> Iterator[Claim]:
    yield from _gains(s, "KL alone", "kl-only", "ppo", ("uniform", "kl"))
    added = s.lead("kl-entropy", "ppo-state-std", "return") - s.lead("kl-only", "ppo", "return")
    yield Claim("Entropy adds return to KL, each over its own PPO", mean(added), effect(18))
    spread = variance_ratio(s("kl-only", "return"), s("kl-entropy", "return"))
    yield Claim("It adds stability: KL alone's variance over that with entropy", spread, over(1))
    text = "Weighting the policy loss alone beats weighting both losses"
    yield Claim(text, mean(s.lead("kl-only", "both-losses", "return")), over(0))
    spread = variance_ratio(s("both-losses", "return"), s("kl-only", "return"))
    yield Claim("Weighting both is less stable: its variance over the other's", spread, over(1))


def dip_and_recovery(s: Summary) -> Iterator[Claim]:
    early, middle, late = (s("phased", f"trust_{phase}") for phase in ("early", "middle", "late"))
    clean_middle, clean_late = s("clean", "trust_middle"), s("clean", "trust_late")
    yield Claim("Figure 3: trust falls when corruption begins", mean(early - middle), over(VISIBLE))
    yield Claim("Control: it is then lower than on clean rewards", mean(clean_middle - middle), over(VISIBLE))
    yield Claim("It doesn't collapse: its level", mean(middle), over(0.1))
    yield Claim("It recovers afterwards", mean(late - middle), over(VISIBLE))
    rise = (late - middle) - (clean_late - clean_middle)
    yield Claim("Control: it rises more than on clean rewards", mean(rise), over(VISIBLE))


def trust_curves(s: Summary) -> Iterator[Claim]:
    yield from dip_and_recovery(s)
    yield Claim(
        "Figure 4: under noise it ends moderate to high", mean(s("gaussian", "trust_late")), over(0.5)
    )
    text = "Control: noise doesn't suppress it: it is this far under the clean control"
    yield Claim(text, mean(s.lead("clean", "gaussian", "trust_middle")), under(VISIBLE))
    text = "It is higher under noise than under corruption"
    yield Claim(text, mean(s.lead("gaussian", "phased", "trust_middle")), over(VISIBLE))
    text = "Figure 5: it is lower under inverted rewards than under clean ones"
    yield Claim(text, mean(s.lead("clean", "inverted", "trust_early")), over(VISIBLE))
    rise = s("inverted", "trust_late") - s("inverted", "trust_early")
    yield Claim("It recovers afterwards", mean(rise), over(VISIBLE))
    clean_rise = s("clean", "trust_late") - s("clean", "trust_early")
    yield Claim("Control: it rises more than on clean rewards", mean(rise - clean_rise), over(VISIBLE))
    text = "It isn't locked low: it ends this far under the clean control"
    yield Claim(text, mean(s.lead("clean", "inverted", "trust_late")), under(VISIBLE))
    text = "Trust is slow: its mean step between a curve's 50 points, under corruption"
    yield Claim(text, mean(s("phased", "trust_roughness")), under(VISIBLE))


def interval(s: Summary) -> Iterator[Claim]:
    small, middle, large = (f"trust.interval={k}" for k in (100, 1000, 50_000))
    text = "K = 100 makes trust noisier than K = 1,000: its mean step is larger"
    yield Claim(text, mean(s.lead(small, middle, "trust_roughness")), over(0))
    for k, arm in (("100", small), ("50,000", large)):
        text = f"K = 1,000 gives more return than K = {k}"
        yield Claim(text, mean(s.lead(middle, arm, "return")), over(0))
        text = "Its trust is more informative: AUROC added"
        yield Claim(text, mean(s.lead(middle, arm, "corruption_auroc")), over(VISIBLE))


def other_task(s: Summary, worst_case: bool = False) -> Iterator[Claim]:
    yield Claim("SD-PPO adds return", mean(s.lead("sd-ppo", "ppo", "return")), over(0))
    if worst_case:
        yield Claim("It adds to the worst case", mean(s.lead("sd-ppo", "ppo", "worst_return")), over(0))
    yield from _controls(s)


def overhead(s: Summary) -> Iterator[Claim]:
    for arm, ppo in (("stable-baselines3", "Stable-Baselines3's PPO"), ("fused", "our fused PPO")):
        yield Claim(f"Little time is added to {ppo}", mean(s(arm, "share")), under(0.084, "0.042"))
    for arm, what in (("descriptors", "The descriptors"), ("actors", "The 50 actors that they come from")):
        yield Claim(f"{what} take little memory, over a rollout's", mean(s(arm, "share")), under(0.1, "0.05"))


def belief(s: Summary) -> Iterator[Claim]:
    text = "Without trust the belief wavers: its spread, less that on a clean stream"
    yield Claim(text, mean(s.lead("plain", "plain-clean", "belief_spread")), over(0))
    yield Claim("Trust lowers the spread", mean(s.lead("plain", "trust", "belief_spread")), over(0))
    yield Claim("Trust lowers the error", mean(s.lead("plain", "trust", "belief_error")), over(0))
    text = "Control: it does so more than a smaller step"
    yield Claim(text, mean(s.lead("slow", "trust", "belief_error")), over(0))
    text = "It converges reliably: the share of seeds with an error under 0.2"
    yield Claim(text, share_positive(0.2 - s("trust", "belief_error")), over(0.9))


def lock_in(s: Summary) -> Iterator[Claim]:
    text = "Accuracy recovers: the lead over clean labels"
    yield Claim(text, mean(s.lead("flipped", "clean", "accuracy")), Range(-0.01, 0.01))
    yield Claim("The final accuracy, on our 4,000 digits", mean(s("flipped", "accuracy")), near(0.98, 0.02))
    text = "Entropy doesn't rebound when true labels return: its jump"
    yield Claim(text, mean(s("flipped", "entropy_rebound")), under(VISIBLE))
    text = "Overconfidence persists: final entropy is lower than with clean labels"
    yield Claim(text, mean(s.lead("clean", "flipped", "test_entropy")), over(0))
    text = "Entropy tells the biased phase from the rest (AUROC)"
    yield Claim(text, mean(s("flipped", "entropy_auroc")), effect(0.81, none=0.5))
    text = "Control: it does so better than with clean labels"
    yield Claim(text, mean(s.lead("flipped", "clean", "entropy_auroc")), over(0))
    text = "As a risk score it is informative: its Brier score is under a constant's"
    yield Claim(text, mean(s("flipped", "risk_brier")), under(0.21))


SECTIONS = {
    "table2": ("mtr-table2", table2),
    "table3": ("mtr-table3", table3),
    "table4": ("mtr-table4", table4),
    "trust-curves": ("mtr-trust-curves", trust_curves),
    "interval": ("mtr-interval", interval),
    "walker": ("mtr-walker", partial(other_task, worst_case=True)),
    "push": ("mtr-push", other_task),
    "overhead": ("overhead", overhead),
    "belief": ("mtr-belief", belief),
    "lock-in": ("mtr-lock-in", lock_in),
}
