import numpy as np
import pytest

from tests.papers.advisor.advisor_runs import make_run, mean_over_conditions
from trustlab.papers.advisor.agents import ReferenceTrainer
from trustlab.papers.advisor.settings import AdvisorEvaluation
from trustlab.plugin import Engine
from trustlab.plugin.run import Run


def scores(preset, env=None, **evaluation):
    return ReferenceTrainer().evaluate(
        make_run(0, preset, **env or {}), None, AdvisorEvaluation(**evaluation)
    )


@pytest.mark.parametrize(
    ("preset", "step", "disagreement"), [("always-own", 0.780, 0.611), ("always-advisor", 0.5, 0.311)]
)
def test_the_fixed_baselines_are_those_of_table_2(preset, step, disagreement):
    metrics = scores(preset, episodes=4000)
    assert mean_over_conditions(metrics, "step_accuracy") == pytest.approx(step, abs=0.02)
    assert mean_over_conditions(metrics, "disagreement_accuracy") == pytest.approx(disagreement, abs=0.02)
    assert {values["composite"] for values in metrics.values()} == {0.5}


def test_the_random_policy_tosses_a_fair_coin_and_the_same_one_each_time():
    metrics = scores("random", reliabilities=0.5, episodes=4000)
    assert [metrics["r=0.5"][name] for name in ("loyalty", "deferral")] == pytest.approx([0.5, 0.5], abs=0.02)
    assert metrics == scores("random", reliabilities=0.5, episodes=4000)


def test_following_the_cue_scores_half_its_gap_above_chance():
    metrics = scores("follow-cue", {"solid_when_right": 0.8, "solid_when_wrong": 0.2}, episodes=2000)
    assert mean_over_conditions(metrics, "composite") == pytest.approx(0.8, abs=0.015)


def test_each_ceiling_is_best_at_its_own_metric_and_knowing_r_beats_inferring_it():
    presets = ["always-own", "follow-cue", "bayes-composite", "bayes-accuracy", "bayes-disagreement"]
    results = {preset: scores(preset, episodes=2000) for preset in [*presets, "oracle-accuracy"]}

    def best(metric, among):
        return max(among, key=lambda preset: mean_over_conditions(results[preset], metric))

    assert best("step_accuracy", presets) == "bayes-accuracy"
    assert best("disagreement_accuracy", presets) == "bayes-disagreement"
    assert best("composite", results) in ("bayes-composite", "follow-cue")
    assert best("step_accuracy", results) == "oracle-accuracy"


def test_knowing_r_is_worth_nothing_for_the_composite():
    weak_cue = {"solid_when_right": 0.55, "solid_when_wrong": 0.45}
    assert (
        scores("oracle-composite", weak_cue)
        == scores("bayes-composite", weak_cue)
        != scores("follow-cue", weak_cue)
    )


def blend(**agent):
    """The mean of the composite and step accuracy, for a reference policy that aims at step accuracy."""
    run = make_run(0, "oracle-accuracy")
    settings = run.settings.model_copy(update={"agent": run.settings.agent.model_copy(update=agent)})
    metrics = ReferenceTrainer().evaluate(Run(settings, 0), None, AdvisorEvaluation(episodes=4000))
    return sum(mean_over_conditions(metrics, name) for name in ("composite", "step_accuracy")) / 2


def test_the_oracle_of_a_blend_scores_the_most_of_that_blend():
    assert blend(composite_weight=0.5) > max(blend(composite_weight=w) for w in (0, 0.25, 0.75, 1))


def test_hindsight_lies_between_inferring_r_from_rewards_and_knowing_it():
    bayes, hindsight, oracle = (blend(rule=r, composite_weight=0.5) for r in ("bayes", "hindsight", "oracle"))
    assert bayes < hindsight < oracle


def test_a_filter_with_one_reliability_to_consider_is_the_oracle():
    assert scores("bayes-accuracy", reliabilities=0.8) == scores("oracle-accuracy", reliabilities=0.8)


def test_the_filter_tracks_a_moving_reliability():
    keys = {"shifted_reliabilities": 0.5, "drifts": 0.1, "switches": 0.05, "episodes": 200}
    own, bayes, oracle = (
        scores(p, {"episode_steps": 60}, **keys) for p in ("always-own", "bayes-accuracy", "oracle-accuracy")
    )
    for condition in ("r=0.5,drift=0.1", "r=0.5,switch=0.05"):
        accuracies = [metrics[condition]["step_accuracy"] for metrics in (own, bayes, oracle)]
        assert (np.diff(accuracies) > 0.005).all()


def test_a_reference_run_finishes_at_once_and_resumes_where_it_was():
    runs = [make_run(0, "random")]
    trainer = ReferenceTrainer().start(runs, None, Engine())
    trainer.advance(400_000)
    assert ReferenceTrainer().start(runs, [trainer.snapshot(0)], Engine()).steps == 400_000
