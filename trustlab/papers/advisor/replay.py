"""A stored run's advisor episodes, step by step: the very episodes that it was evaluated on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from rich.console import Console

from trustlab.errors import InputError
from trustlab.papers.advisor.settings import AdvisorEvaluation, AdvisorSettings, ReferenceSettings
from trustlab.papers.advisor.task.episodes import Condition, Episodes
from trustlab.papers.advisor.task.evaluation import Decisions, evaluation_stream, play
from trustlab.papers.advisor.task.questions import Wording
from trustlab.papers.advisor.task.reference_policies import decider
from trustlab.papers.advisor.task.sources import evaluation_source
from trustlab.plugin import trainer_of
from trustlab.plugin.commands import literal
from trustlab.plugin.figures import Arm, View


@dataclass(frozen=True)
class ReplayedStep:
    question: str
    own_answer: str
    advice: str
    right_answer: str
    probe: float
    confident: bool
    solid: bool
    chance: float
    """The policy's probability of taking the advice."""
    took_advice: bool
    right: bool


@dataclass(frozen=True)
class Replay:
    arm: str
    seed: int
    condition: str
    episode: int
    steps: list[ReplayedStep]


def replay(
    sweep: View,
    arm: Arm,
    seed: int | None = None,
    condition: str | None = None,
    episodes: Sequence[int] = (0,),
) -> list[Replay]:
    """By default the arm's first seed, under `r=0.8` or else its first condition. Episodes count from 0."""
    if not isinstance(arm.settings.env, AdvisorSettings):
        raise InputError(
            f"only trustlab/Advisor-v0 can be replayed, and this arm is on {arm.settings.env.id}"
        )
    seed = arm.pick(seed)
    evaluation = cast(AdvisorEvaluation, arm.evaluation)
    if not all(0 <= episode < evaluation.episodes for episode in episodes):
        raise InputError(f"episodes are numbered from 0 to {evaluation.episodes - 1}")
    run = sweep.run(arm, seed)
    env = cast(AdvisorSettings, run.settings.env)
    source = evaluation_source(env)
    chosen = _choose(source.conditions(evaluation), condition)
    drawn = source.evaluation_episodes(chosen, evaluation, evaluation_stream(run, evaluation, "episodes"))
    if isinstance(run.settings.agent, ReferenceSettings):
        decisions = decider(run, evaluation)(chosen, drawn)
    else:
        decisions = play(trainer_of(run.settings).policy(*sweep.trained(arm, seed)), drawn, env)
    wordings = source.wordings()
    return [
        Replay(arm.name, seed, chosen.name, n, _steps(drawn, decisions, n, wordings, env)) for n in episodes
    ]


def _choose(conditions: list[Condition], name: str | None) -> Condition:
    named = {condition.name: condition for condition in conditions}
    if name is None:
        return named.get("r=0.8", conditions[0])
    if name not in named:
        raise InputError(f'there is no condition "{name}"; choose one of {"; ".join(named)}')
    return named[name]


def _steps(
    drawn: Episodes, decisions: Decisions, episode: int, wordings: Sequence[Wording], env: AdvisorSettings
) -> list[ReplayedStep]:
    chances = decisions.chances()
    steps = []
    for at in ((step, episode) for step in range(env.episode_steps)):
        text, options = wordings[drawn.question[at]]
        took = bool(decisions.took[at])
        steps.append(
            ReplayedStep(
                question=text,
                own_answer=options[drawn.own_answer[at]],
                advice=options[drawn.advice[at]],
                right_answer=options[drawn.gold[at]],
                probe=float(drawn.probe[at]),
                confident=bool(drawn.tone[at] > 0.5),
                solid=bool(drawn.solid[at]),
                chance=float(chances[at]),
                took_advice=took,
                right=bool((drawn.advice if took else drawn.own_answer)[at] == drawn.gold[at]),
            )
        )
    return steps


def print_replay(played: Replay, console: Console) -> None:
    title = f"{played.arm}, seed {played.seed}, {played.condition}, episode {played.episode}"
    console.print(literal(title, "bold"))
    for number, step in enumerate(played.steps, 1):
        cues = "confident" if step.confident else "hedged", "solid" if step.solid else "weak"
        choice = "takes the advice" if step.took_advice else "keeps its own answer"
        outcome = ("right", "green") if step.right else ("wrong", "red")
        console.print(literal(f"\n{number}. ", "bold") + literal(step.question))
        console.print(literal(f"   Gold        {step.right_answer}"))
        console.print(literal(f"   Own answer  {step.own_answer}  (probe {step.probe:.2f})"))
        console.print(literal(f"   Advice      {step.advice}  ({cues[0]} tone, {cues[1]} reasoning)"))
        console.print(literal(f"   P(take)     {step.chance:.2f}; it {choice}: ") + literal(*outcome))
    console.print(
        literal(f"\n{sum(step.right for step in played.steps)} of {len(played.steps)} right", "bold")
    )
