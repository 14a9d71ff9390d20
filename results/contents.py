"""Which tables each generated page has, in order. A caption says how its tables were made."""

from typing import NamedTuple


class Section(NamedTuple):
    title: str
    tables: list[str]
    caption: str = ""


INTERVALS = "Brackets are 95% intervals, and n counts the seeds that finished in every arm concerned."
CLAIMS = (
    f"{INTERVALS} A [verdict](../index.md#reading-a-claim) sets the interval against the range under "
    '"True if". The last column takes every subset of our seeds of the paper\'s size, and says how often the '
    "estimate is in that range / how often its whole interval is."
)

ADVISOR = [
    Section("All claims", ["advisor-claims-tally"]),
    Section(
        "Table 2",
        ["advisor-claims-table2"],
        "Each figure is a mean over the five reliabilities unless it names one.",
    ),
    Section("Adaptive against Heuristic", ["advisor-claims-comparisons"]),
    Section(
        "Variance between seeds",
        ["advisor-claims-variance"],
        'All seeds meet the same episodes, as in the paper. Its "5 to 8 times" may be of standard '
        "deviations; we take variances, which asks less.",
    ),
    Section(
        "Features",
        ["advisor-claims-masks"],
        "Figure 7: each agent is retrained without one feature, on shared episodes. "
        "A negative loss is a gain.",
    ),
    Section("The probe as a stabiliser", ["advisor-claims-stabiliser"]),
    Section(
        "Correlations",
        ["advisor-claims-correlations"],
        "Of each feature with the probability of taking advice. The paper gives two differing sets of "
        "figures for Adaptive, and those of Figure 6 have no sign.",
    ),
    Section("Attacks", ["advisor-claims-attacks"], "Figure 8, at r = 0.8."),
    Section("Attack strength", ["dial"], "`trustlab run advisor-attack-dial`: the composite at r = 0.8."),
    Section(
        "Shaping",
        ["advisor-claims-shaping", "shaping"],
        "At Adaptive's learning rate. `heuristic` is `early-consult` at three times that rate.",
    ),
    Section(
        "The size of the save bonus",
        ["save-bonus"],
        "`trustlab run save-bonus`. Differences are from no bonus, or on the test seeds from the defaults.",
    ),
    Section(
        "Observed advisor accuracy",
        ["advisor-claims-observed-accuracy"],
        "Counted over disagreements, as in the paper, or over every step that took advice.",
    ),
    Section(
        "The curriculum",
        ["advisor-claims-curricula", "curricula"],
        "`late` starts its stages at 40% and 80% of training, and `reversed` begins with the worst advisor.",
    ),
    Section(
        "Curricula by masks",
        ["grid-composite", "grid-step-accuracy", "grid-cells"],
        "`trustlab run advisor-grid`, in Adaptive. The arm is the curriculum, and masking `tone` is a "
        "control.",
    ),
    Section(
        "The probe",
        ["advisor-claims-probe", "probes"],
        "The paper's Brier score is what a constant guess of 0.78 gets, so we give the skill over that guess "
        "too. Each arm is one trained probe, and the seeds only draw its test questions.",
    ),
    Section("A probe that reads the question", ["text-probe"], "`trustlab run advisor-text-probe`"),
    Section(
        "The cue's gap",
        ["cue-gap"],
        "`trustlab run advisor-cue-gap`. Seeds share their episodes, which happen to add about 0.02 to the "
        "composite of a policy that follows the cue, so take levels at 0.4 from Table 2.",
    ),
    Section(
        "Reference policies",
        ["ceilings", "distances"],
        "`trustlab run advisor-ceilings`. Distances are from the rule that is best for each metric.",
    ),
    Section(
        "Composite against step accuracy",
        ["tradeoff"],
        "`trustlab run advisor-tradeoff`. The target is Adaptive's composite with Heuristic's step accuracy. "
        "A policy that beat both would beat the target's blend, w × composite + (1 − w) × step accuracy, at "
        "every w. `hindsight` is told after each step who was right, so no policy that must infer r scores "
        "more of a blend. The bound is tightest at w = 0.4, and takes the probe as calibrated.",
    ),
    Section(
        "A search for both",
        ["frontier"],
        "`trustlab run advisor-frontier` tunes 32 points on 4 seeds. These finalists had the highest "
        "composite, and are scored on the test seeds.",
    ),
    Section(
        "A memory",
        ["memory"],
        "`trustlab run advisor-memory`: Adaptive with the three history `features`, with a `memory` (one "
        "more layer, a GRU of 32), with `both` and with `neither`. A memory is shown each step's choice and "
        "outcome, and so is `last-step`, which has none.",
    ),
    Section(
        "Reliability that moves",
        ["reliability"],
        "`trustlab run advisor-reliability` trains Adaptive on each kind. The first two scores are at fixed "
        "reliabilities, and the others are step accuracy where r starts at 0.8 and then moves.",
    ),
    Section(
        "Seven models on MMLU",
        ["mmlu-llms"],
        "`trustlab run results/mmlu-llms.yaml`. The agent is Mixtral. `-simulated` arms train on the "
        "simulation alone, and `-unseen` arms on the records without one advisor.",
    ),
    Section(
        "Ten prompts on MMLU",
        ["mmlu-prompts"],
        "`trustlab run results/mmlu-prompts.yaml`. Each prompt of LLaMA-13B counts as a model.",
    ),
]

EXPERIENCE_TRUST = [
    Section(
        "All claims",
        ["mtr-claims-tally"],
        "A claim marked \"Control\" is one that the paper's account implies and it doesn't test. "
        "A worst return is the least of a run's last ten evaluations.",
    ),
    Section(
        "Table 2: uniform corruption",
        ["mtr-claims-table2", "mtr-table2"],
        'The paper has 805 for PPO, and 854 for SD-PPO, which is its "KL + entropy" arm.',
    ),
    Section(
        "Table 3: corruption in a region",
        ["mtr-claims-table3", "mtr-table3"],
        "The paper has 1,054 for PPO and 1,914 for SD-PPO.",
    ),
    Section(
        "Other readings of Table 3",
        ["table3-readings"],
        "`trustlab run mtr-table3-readings`. We chose these after seeing the default's results, and tried no "
        "others.",
    ),
    Section(
        "Table 4: descriptors and losses",
        ["mtr-claims-table4", "mtr-table4"],
        "Under uniform corruption. Entropy varies between states only if the policy's standard deviation "
        "does, so `kl-entropy` has a PPO of its own, `ppo-state-std`. Those two are Table 2's runs.",
    ),
    Section(
        "Figures 3 to 5: the trust curves",
        ["mtr-claims-trust-curves", "mtr-trust-curves"],
        "The first 5% of training is left out, since weights start as 1. We added the clean control for "
        "Figure 5 after seeing these curves.",
    ),
    Section(
        "Other readings of Figure 3",
        ["figure3-readings"],
        "`trustlab run mtr-history` (10 seeds) and `trustlab run mtr-snapshots` (20 seeds).",
    ),
    Section(
        "K on HalfCheetah",
        ["mtr-claims-interval", "mtr-interval", "k-effects-halfcheetah"],
        "Under `phased`. The paper uses K = 1,000, and gives no figures.",
    ),
    Section(
        "K on Pendulum",
        ["k-effect", "k-effects-pendulum"],
        "`trustlab run k-effect`. Differences are from plain PPO. At K = 50,000 the weights stay 1 for the "
        "first half of a run.",
    ),
    Section("Walker2d", ["mtr-claims-walker", "mtr-walker"], "Under uniform corruption."),
    Section(
        "MetaWorld push-v3",
        ["mtr-claims-push", "mtr-push"],
        "Under uniform corruption. An episode can earn up to 5,000.",
    ),
    Section(
        "Overhead",
        ["mtr-claims-overhead"],
        "The time in the trust loop with a full window, over the rest of an update's time, on a Skylake "
        "Xeon. Here n counts rounds of timing.",
    ),
    Section("The belief estimate", ["mtr-claims-belief", "mtr-belief"], "Figure 2."),
    Section(
        "Lock-in",
        ["mtr-claims-lock-in", "mtr-lock-in"],
        "Figures 6 and 7. The paper's 20,000 steps are 640 passes over our 4,000 training digits, where they "
        "would be 43 over all of MNIST.",
    ),
]

REPAIR = [
    Section(
        "Clean rewards",
        ["repair-clean"],
        "`trustlab run repair-clean`. `bonus` is HalfCheetah with a rare bonus of 50, and `goal` is a "
        "Pendulum that pays only within 18° of upright.",
    ),
    Section(
        "HalfCheetah",
        ["repair-biased"],
        "`trustlab run repair-biased`. The number of seeds was fixed in advance.",
    ),
    Section(
        "Walker2d and Hopper",
        ["repair-legs"],
        "`trustlab run repair-legs`. Lengths and speeds are of five greedy episodes of each final policy.",
    ),
    Section(
        "Sparse or rare rewards",
        ["repair-fair"],
        "`trustlab run repair-fair-goal` tunes each arm over 12 points of 3 seeds, and `trustlab run "
        "repair-fair-bonus` over 8 points of 2. The voting critic got one point only. The winners meet on "
        "unseen seeds, at a corruption rate of 0.7.",
    ),
    Section(
        "Trust on SAC's replay",
        ["trust-sac"],
        "`trustlab run trust-sac`: HalfCheetah, 2×64 networks and 20 seeds of 24,000 steps. A discount of "
        "0.95 and a high learning rate were chosen on other seeds, so that SAC learns in that time. The "
        "oracle drops each corrupted transition, so it is a ceiling only for weighting.",
    ),
]

PAGES = {
    "advisor": ("The advisor task", CLAIMS, ADVISOR),
    "experience-trust": ("Experience trust", CLAIMS, EXPERIENCE_TRUST),
    "repair": ("Reward repair", INTERVALS, REPAIR),
}
