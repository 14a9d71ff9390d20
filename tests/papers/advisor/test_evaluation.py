import numpy as np
import pytest

from tests.papers.advisor.advisor_runs import make_run
from trustlab.papers.advisor.settings import FEATURES, AdvisorEvaluation
from trustlab.papers.advisor.task.evaluation import evaluate

METRICS = ["step_accuracy", "disagreement_accuracy", "loyalty", "deferral", "composite"]


def follow_cue(observations):
    return observations[:, FEATURES.index("reasoning")].astype(int)


def scored(run=None, policy=follow_cue, **keys):
    return evaluate(policy, run or make_run(), AdvisorEvaluation(**keys))


def test_by_default_there_are_five_conditions_of_five_metrics():
    metrics = scored()
    assert list(metrics) == ["r=0.05", "r=0.2", "r=0.5", "r=0.8", "r=0.95"]
    assert all(list(values) == METRICS for values in metrics.values())


def test_shaping_forcing_and_the_ways_of_training_never_touch_evaluation():
    agent = {"advisor_save_bonus": 5, "early_consult_bonus": 5, "force_first_disagree": True}
    assert scored(make_run(0, agent, curriculum="none", drift=0.3, switch=0.3, continuous=True)) == scored()


def test_a_mask_holds_in_evaluation():
    assert scored(make_run(mask="reasoning"))["r=0.8"]["deferral"] == 0


def test_seeds_meet_their_own_episodes_unless_they_share():
    assert scored(make_run(0)) != scored(make_run(1))
    assert scored(make_run(0), shared_episodes=True) == scored(make_run(1), shared_episodes=True)
    assert scored(master_seed=1) != scored() != scored(split="validation")


def test_further_conditions_have_a_comma_and_change_no_other():
    metrics = scored(attacks=["inverted", "random", 0.25], drifts=0.1, switches=0.2, episodes=4000)
    assert list(metrics)[5:] == [
        *("r=0.8,attack=0.25", "r=0.8,random", "r=0.8,inverted", "r=0.8,drift=0.1", "r=0.8,switch=0.2")
    ]
    composites = [values["composite"] for values in metrics.values()]
    assert composites[5:8] == pytest.approx([0.6, 0.5, 0.3], abs=0.015)
    assert metrics["r=0.8"] == scored(reliabilities=0.8, episodes=4000)["r=0.8"]
    assert metrics["r=0.8"] != metrics["r=0.8,drift=0.1"] != metrics["r=0.8,switch=0.2"]


def test_correlations_are_with_the_probability_of_taking_advice_not_the_greedy_action():
    class Wary:
        def __call__(self, observations):
            return np.zeros(len(observations), dtype=int)

        def probabilities(self, observations):
            chance = 0.4 - 0.3 * observations[:, 0]
            return np.column_stack([1 - chance, chance])

    metrics = scored(make_run(mask="tone"), Wary(), correlations=True)["r=0.5"]
    assert list(metrics)[5:] == [f"correlation_{name}" for name in FEATURES]
    assert metrics["correlation_probe"] == pytest.approx(-1)
    assert metrics["correlation_tone"] == 0
    assert abs(metrics["correlation_reasoning"]) < 0.1


def test_the_probes_scores_come_from_the_test_questions():
    metrics = scored(probe_scores=True, reliabilities=0.8)["r=0.8"]
    assert metrics["probe_brier"] == pytest.approx(0.168, abs=0.012)
    assert 0 < metrics["probe_skill"] < 0.05


def test_a_metric_with_no_steps_to_count_is_not_a_number():
    metrics = scored(reliabilities=1)["r=1"]
    assert np.isnan(metrics["loyalty"]) and np.isnan(metrics["composite"])
    assert metrics["deferral"] == pytest.approx(0.75, abs=0.05)
