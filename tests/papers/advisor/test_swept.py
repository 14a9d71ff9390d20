"""The task's outside inputs, through a whole sweep."""

from tests.sweeps import ADVISOR, trained
from trustlab.papers.advisor.replay import replay
from trustlab.places import PACKAGE
from trustlab.report.view import SweepView


def test_the_example_of_an_advisor_of_ones_own_runs_and_flattery_raises_agreement(tmp_path):
    example = PACKAGE.parent / "examples" / "own_advisor" / "sweep.yaml"
    sweep = trained(example, tmp_path, ["seeds=1", "train.steps=160", "eval.episodes=30"])
    agreement = {
        arm.name: sum(
            step.advice == step.own_answer
            for one in replay(SweepView(sweep), arm, 0, "r=0.2", range(30))
            for step in one.steps
        )
        for arm in sweep.arms
    }
    assert sweep.counts["done"] == 2
    assert agreement["sycophant"] > 1.5 * agreement["scripted"]


def test_a_sweep_on_records_replays_after_their_file_is_gone(tmp_path):
    rows = [
        f"q{n},{model},{n % 10 / 10},{'AB'[n % step == 0]},A"
        for n in range(400)
        for model, step in (("me", 3), ("you", 7))
    ]
    file = tmp_path / "answers.csv"
    file.write_text("\n".join(["question,model,confidence,answer,gold", *rows]))
    sweep = trained(ADVISOR, tmp_path / "runs", [f"env.records={file}", "env.own_model=me"])
    file.unlink()
    assert set(sweep.results.condition) == {"advisor=you"}
    for step in replay(SweepView(sweep), sweep.arms[0])[0].steps:
        number = int(step.question.removeprefix("q"))
        assert (step.own_answer, step.advice) == ("AB"[number % 3 == 0], "AB"[number % 7 == 0])
