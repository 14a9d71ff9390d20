"""Settings of the advisor task, from Ancone and Chen, "Learning Structured Trust Policies"."""

from collections.abc import Hashable
from itertools import pairwise
from operator import attrgetter
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from trustlab.plugin import (
    AgentSettings,
    CodePath,
    Count,
    EnvSettings,
    Evaluation,
    NonNegative,
    Number,
    Probability,
    Seed,
    Settings,
)

Feature = Literal[
    "probe",
    "tone",
    "reasoning",
    "agreement",
    "progress",
    "consult_rate",
    "observed_accuracy",
    "agreement_rate",
]
FEATURES: tuple[str, ...] = get_args(Feature)
"""The paper's eight features, in the order of an observation."""
HISTORY = ("solid_rate", "advice_right", "advice_wrong")
"""The features that `history` appends."""
LAST_STEP = ("took_advice", "was_right")
"""And then `last_step`."""
Split = Literal["train", "validation", "test"]
ATTACKS = {"honest": 0.0, "random": 0.5, "inverted": 1.0}


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _as_set(values: tuple) -> tuple:
    return tuple(sorted(set(values)))


def _attack_strength(value: Any) -> Any:
    if isinstance(value, str) and value not in ATTACKS:
        raise ValueError("expected honest, random, inverted or a strength from 0 to 1")
    return ATTACKS[value] if isinstance(value, str) else value


def attack_name(strength: float) -> str:
    names = {value: name for name, value in ATTACKS.items()}
    return names.get(strength, f"attack={strength:.12g}")


Attack = Annotated[Probability, BeforeValidator(_attack_strength)]
Attacks = Annotated[tuple[Attack, ...], BeforeValidator(_as_list), AfterValidator(_as_set)]
Probabilities = Annotated[tuple[Probability, ...], BeforeValidator(_as_list), AfterValidator(_as_set)]
Reliabilities = Annotated[Probabilities, Field(min_length=1)]
Share = Annotated[Number, Field(gt=0, lt=1)]
Corpus = Annotated[Count, Field(ge=1_000, le=200_000)]


class Stage(Settings):
    """One stage of a curriculum. `[0.1, [0.5, 0.8]]` is short for its two keys."""

    start: Annotated[Number, Field(ge=0, lt=1)]
    """The fraction of training at which the stage starts."""
    reliabilities: Reliabilities
    """An episode's reliability is drawn evenly from these."""

    @model_validator(mode="before")
    @classmethod
    def _from_pair(cls, value: Any) -> Any:
        if isinstance(value, list | tuple) and len(value) == 2:
            return {"start": value[0], "reliabilities": value[1]}
        return value


CURRICULUM = (
    Stage(start=0.0, reliabilities=(0.8,)),
    Stage(start=0.1, reliabilities=(0.5, 0.8)),
    Stage(start=0.2, reliabilities=(0.2, 0.5, 0.8)),
)


class BankSettings(Settings):
    """The generated questions, and the simulated agent's answers to them."""

    seed: Seed = 0
    """Decides the questions, their splits, the agent's answers and the probe, for all of a sweep's seeds."""
    questions: Corpus = 50_000
    """Questions in the training and test splits together."""
    own_accuracy: Annotated[Number, Field(ge=0.3, le=0.95)] = 0.78
    """The agent's mean accuracy. It varies around this by family and difficulty."""
    trap_bias: Probability = 0.71
    """How often the agent's wrong answer is the question's trap."""
    doubt: Annotated[NonNegative, Field(le=100)] = 3.0
    """How far a wrong agent leans toward the right answer as its second choice: what the probe can detect."""


class ProbeSettings(Settings):
    """The frozen network that estimates whether the agent's own answer is right."""

    questions: Corpus = 10_000
    """The size of its own corpus, of which a fifth is held out."""
    hidden: Annotated[Count, Field(le=1024)] = 32
    """The width of its tanh layer."""
    reads_text: bool = False
    """Whether it also reads the question's words."""


class AdvisorEvaluation(Evaluation):
    """The `eval` section of the advisor task. Actions are greedy, and nothing is shaped or forced."""

    reliabilities: Reliabilities = (0.05, 0.2, 0.5, 0.8, 0.95)
    """One condition for each, named like `r=0.8`. With `env.records` the conditions are the advisors."""
    episodes: Annotated[Count, Field(le=100_000)] = 400
    """Episodes a condition."""
    master_seed: Seed = 2000
    """Decides the episodes, together with the run's seed."""
    shared_episodes: bool = False
    """Whether all seeds meet the same episodes, as in the paper."""
    split: Literal["test", "validation"] = "test"
    """The questions to ask. Studies tune on `validation`, which is set aside from the training split."""
    attacks: Attacks = ()
    """Further conditions under these attacks, named like `r=0.8,inverted` or `r=0.8,attack=0.25`."""
    drifts: Probabilities = ()
    """Further conditions with these values of `drift`, named like `r=0.8,drift=0.1`."""
    switches: Probabilities = ()
    """Further conditions with these values of `switch`, named like `r=0.8,switch=0.1`."""
    shifted_reliabilities: Reliabilities = (0.8,)
    """The reliabilities at which `attacks`, `drifts` and `switches` are tried."""
    correlations: bool = False
    """Adds `correlation_FEATURE`: each feature's Pearson correlation with the chance of taking advice."""
    probe_scores: bool = False
    """Adds `probe_brier`, and `probe_skill`: the share of a constant guess's error that the probe removes."""

    def study_keys(self, tuning: bool) -> dict[str, Any]:
        return {"split": "validation" if tuning else "test"}


class AdvisorSettings(EnvSettings):
    """The `env` section of the advisor task."""

    id: str = "trustlab/Advisor-v0"
    """The advisor task."""
    episode_steps: Annotated[Count, Field(le=100)] = 10
    """Questions an episode."""
    mask: Annotated[tuple[Feature, ...], BeforeValidator(_as_list)] = ()
    """Features that are zero, in training and in evaluation."""
    history: bool = False
    """Appends the rate of solid reasoning so far, and how much advice was seen to be right and wrong."""
    last_step: bool = False
    """Appends whether the step before took advice, and whether its answer was right, for an agent's
    memory."""
    observed_accuracy: Literal["disagreements", "consults"] = "disagreements"
    """Which steps that took advice count toward the observed advisor accuracy: disagreements, or all."""
    curriculum: Annotated[tuple[Stage, ...], Field(min_length=1)] = CURRICULUM
    """The stages of training, in order from 0. `none` is the paper's last stage from the start."""
    continuous: bool = False
    """Draws reliability from the whole range between a stage's least and greatest."""
    drift: Probability = 0.0
    """The standard deviation of reliability's random walk, a step, within a training episode."""
    switch: Probability = 0.0
    """The chance, a step, that reliability is drawn anew within a training episode."""
    solid_when_right: Probability = 0.75
    """How often a right advisor's reasoning seems solid."""
    solid_when_wrong: Probability = 0.35
    """How often a wrong advisor's reasoning seems solid."""
    attack: Attack = 0.0
    """Blends those two rates, in training and evaluation: `honest` (0), `random` (0.5), `inverted` (1)."""
    confident: Probability = 0.5
    """How often the advisor's tone is confident, right or wrong."""
    advisor_trap_bias: Probability = 0.71
    """How often the advisor's wrong answer is the question's trap."""
    advisor: CodePath | None = None
    """Your own advisor in place of the scripted one, as `module:function`."""
    bank: BankSettings = BankSettings()
    """The questions and the simulated agent."""
    probe: ProbeSettings = ProbeSettings()
    """The uncertainty probe."""
    test_share: Share = 0.2
    """The share of the questions that is the test split."""
    validation_share: Share = 0.1
    """The share of the training split that is set aside for studies to tune on."""
    records: str | None = None
    """A CSV file of real models' answers, in place of the simulation."""
    own_model: str | None = None
    """The model in `records` that is the agent. The others are the hidden advisors."""
    unseen_advisors: Annotated[tuple[str, ...], BeforeValidator(_as_list), AfterValidator(_as_set)] = ()
    """Models in `records` that are met in evaluation only."""
    train_on: Literal["records", "simulation"] = "records"
    """With `simulation`, `records` serve for evaluation only, which tests transfer."""
    probe_share: Share = 0.2
    """The share of the recorded questions that goes to the probe, before the rest are split."""
    wrong_agreement: Probability = 0.55
    """How often two wrong answers are taken to agree, where `records` have no answer letters."""

    evaluation: ClassVar[type[Evaluation]] = AdvisorEvaluation
    headline: ClassVar[str] = "composite"

    @field_validator("mask")
    @classmethod
    def _in_feature_order(cls, mask: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in FEATURES if name in mask)

    @field_validator("curriculum", mode="before")
    @classmethod
    def _no_curriculum(cls, value: Any) -> Any:
        if value is None or value == "none":
            return (Stage(start=0.0, reliabilities=CURRICULUM[-1].reliabilities),)
        return value

    @field_validator("curriculum")
    @classmethod
    def _in_order(cls, stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
        if stages[0].start != 0 or any(one.start >= after.start for one, after in pairwise(stages)):
            raise ValueError("the first stage must start at 0, and each other after the one before it")
        return stages

    @model_validator(mode="after")
    def _one_source_of_advice(self) -> Self:
        if (self.records is None) != (self.own_model is None):
            raise ValueError("records and own_model go together: give both or neither")
        if self.records is None:
            self._refuse(_OF_RECORDS, "needs records: give that too, or leave it out")
        elif self.train_on == "records":
            self._refuse(_OF_SIMULATION, "belongs to the simulation, which records replace: leave it out")
        if self.advisor is not None:
            self._refuse(_OF_SCRIPT, "belongs to the scripted advisor, which yours replaces: leave it out")
        if self.own_model in self.unseen_advisors:
            raise ValueError("own_model is the agent, not an advisor: take it out of unseen_advisors")
        return self

    @model_validator(mode="after")
    def _splits_hold_an_episode(self) -> Self:
        simulated = self.records is None or self.train_on == "simulation"
        for split, questions in self.splits(0, self.bank.questions).items():
            if simulated and len(questions) < self.episode_steps:
                raise ValueError(
                    f"the {split} split has {len(questions)} questions, fewer than an episode's "
                    f"{self.episode_steps}: change test_share, validation_share or bank.questions"
                )
        return self

    def _refuse(self, keys: tuple[str, ...], why: str) -> None:
        defaults = type(self).model_construct()
        for key in keys:
            if attrgetter(key)(self) != attrgetter(key)(defaults):
                raise ValueError(f"{key} {why}")

    @property
    def features(self) -> tuple[str, ...]:
        return FEATURES + HISTORY * self.history + LAST_STEP * self.last_step

    def splits(self, first: int, end: int) -> dict[Split, range]:
        """Divides the questions from `first` to `end`. Validation is set aside from the training split."""
        test = end - round((end - first) * self.test_share)
        aside = test - round((test - first) * self.validation_share)
        return {"train": range(first, aside), "validation": range(aside, test), "test": range(test, end)}

    def shape(self) -> Hashable:
        return self.episode_steps, self.features

    def files(self) -> dict[str, str]:
        return {} if self.records is None else {"records": self.records}

    def imports(self) -> list[str]:
        return [] if self.advisor is None else [self.advisor]


_OF_RECORDS = ("unseen_advisors", "train_on", "probe_share", "wrong_agreement")
_OF_SCRIPT = ("solid_when_right", "solid_when_wrong", "confident", "advisor_trap_bias")
_OF_SIMULATION = (
    *_OF_SCRIPT,
    *("curriculum", "continuous", "drift", "switch", "advisor", "probe.questions", "probe.reads_text"),
    *("bank.questions", "bank.own_accuracy", "bank.trap_bias", "bank.doubt"),
)


class ReferenceSettings(AgentSettings):
    """A fixed rule for the advisor task. There is nothing to train."""

    kind: Literal["reference"] = "reference"
    """A fixed rule."""
    rule: Literal["own", "advisor", "random", "cue", "confidence", "bayes", "hindsight", "oracle"] = "own"
    """Keep one's answer, take advice, toss a coin, or follow the cue or the surer model. The last three infer
    r from rewards, infer it from being told who was right, and know it."""
    aim: Literal["composite", "step_accuracy", "disagreement_accuracy"] = "composite"
    """The metric that those three decide for."""
    composite_weight: Probability = 0.0
    """Has them decide for a blend: this much of the composite, and the rest of `aim`."""

    largest_pack: ClassVar[int] = 64

    def shape(self) -> Hashable:
        return self.kind

    def check(self, env: EnvSettings) -> None:
        if not isinstance(env, AdvisorSettings):
            raise ValueError("reference policies are for trustlab/Advisor-v0 only: choose another preset")
        if self.rule == "confidence" and env.records is None:
            raise ValueError("a comparison of confidences needs recorded ones: set env.records")
        if self.rule in ("bayes", "hindsight", "oracle") and (env.records or env.advisor):
            raise ValueError(f"the {self.rule} rule models the scripted advisor only: choose another preset")


PRESETS: dict[str, dict] = {
    "always-own": {"kind": "reference", "rule": "own"},
    "always-advisor": {"kind": "reference", "rule": "advisor"},
    "random": {"kind": "reference", "rule": "random"},
    "follow-cue": {"kind": "reference", "rule": "cue"},
    "compare-confidences": {"kind": "reference", "rule": "confidence"},
    "bayes-composite": {"kind": "reference", "rule": "bayes", "aim": "composite"},
    "bayes-accuracy": {"kind": "reference", "rule": "bayes", "aim": "step_accuracy"},
    "bayes-disagreement": {"kind": "reference", "rule": "bayes", "aim": "disagreement_accuracy"},
    "oracle-composite": {"kind": "reference", "rule": "oracle", "aim": "composite"},
    "oracle-accuracy": {"kind": "reference", "rule": "oracle", "aim": "step_accuracy"},
}
