import numpy as np
import pytest
from rich.console import Console

from tests.sweeps import stored, trained
from trustlab.errors import InputError
from trustlab.papers.advisor.replay import print_replay, replay
from trustlab.report.view import SweepView

SPEC = {
    "name": "replayed",
    "env": {"id": "trustlab/Advisor-v0"},
    "train": {"steps": 3200},
    "eval": {"episodes": 6, "attacks": ["inverted"]},
    "seeds": [3, 4],
    "arms": {"[red]learner": {"agent.preset": "adaptive"}, "coin": {"agent.preset": "random"}},
}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return trained(SPEC, tmp_path_factory.mktemp("runs"))


@pytest.mark.parametrize("name", SPEC["arms"])
def test_replayed_episodes_are_the_ones_that_were_scored(sweep, name):
    arm = sweep.arm(name)
    for condition in ("r=0.2", "r=0.8,inverted"):
        steps = [
            step for played in replay(SweepView(sweep), arm, 4, condition, range(6)) for step in played.steps
        ]
        assert (
            np.mean([step.right for step in steps])
            == sweep.metrics(arm, arm.runs[1])[condition]["step_accuracy"]
        )
        for step in steps:
            assert step.right == ((step.advice if step.took_advice else step.own_answer) == step.right_answer)
            assert step.chance == 0.5 if name == "coin" else step.took_advice == (step.chance > 0.5)


def test_the_printout_has_every_question_and_choice_and_keeps_names_as_text(sweep):
    [played] = replay(SweepView(sweep), sweep.arms[0])
    console = Console(width=400)
    with console.capture() as capture:
        print_replay(played, console)
    title, *printed, total = capture.get().split("\n\n")
    assert title == "[red]learner, seed 3, r=0.8, episode 0"
    for step, text in zip(played.steps, printed, strict=True):
        assert step.question in text and f"{step.chance:.2f}" in text
        assert ("takes the advice" in text) == step.took_advice
    assert total.strip() == f"{sum(step.right for step in played.steps)} of 10 right"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"seed": 0}, "no seed 0"),
        ({"condition": "r=0.7"}, "choose one of r=0.05"),
        ({"episodes": [6]}, "0 to 5"),
    ],
)
def test_what_the_sweep_does_not_have_is_refused(sweep, keys, message):
    with pytest.raises(InputError, match=message):
        replay(SweepView(sweep), sweep.arms[0], **keys)


def test_a_run_that_has_not_trained_is_refused(tmp_path):
    sweep = stored(SPEC, tmp_path)
    with pytest.raises(InputError, match="no checkpoint yet"):
        replay(SweepView(sweep), sweep.arms[0])
