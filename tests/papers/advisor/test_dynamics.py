import numpy as np
import pytest

from trustlab.papers.advisor.settings import FEATURES, AdvisorSettings
from trustlab.papers.advisor.task.dynamics import EpisodeStepper, Shaping, precompute, visible
from trustlab.papers.advisor.task.episodes import Episodes
from trustlab.papers.advisor.task.evaluation import decision_metrics

# Both right, only the advisor right, only the agent right, both wrong alike, both wrong apart.
EPISODE = Episodes(
    **{
        name: np.array(values)[:, None]
        for name, values in {
            "question": range(5),
            "gold": [0, 0, 0, 0, 0],
            "own_answer": [0, 1, 0, 1, 1],
            "advice": [0, 0, 2, 1, 2],
            "probe": [0.9, 0.8, 0.7, 0.6, 0.5],
            "tone": [True, False, False, True, True],
            "solid": [True, True, False, False, True],
            "own_confidence": [0.5] * 5,
            "advisor_confidence": [0.5] * 5,
            "reliability": [0.5] * 5,
        }.items()
    }
)


def played(actions, shaping=None, **keys):
    """Each feature's values from before the first step to after the last, and each step's outcomes."""
    env = AdvisorSettings(episode_steps=5, **keys)
    play = EpisodeStepper(precompute(EPISODE, env, Shaping(**shaping or {})), visible(env), env.features)
    observations, outcomes = [play.observe()[0].copy()], []
    for action in actions:
        outcomes.append(np.concatenate(play.step(np.array([action]))))
        observations.append(play.observe()[0].copy())
    names = (*env.features, "took", "rewards", "true_rewards")
    return dict(zip(names, [*np.transpose(observations), *np.transpose(outcomes)], strict=True))


def test_the_features_are_the_papers():
    seen = played([1, 1, 1, 0, 1])
    assert seen["probe"] == pytest.approx([0.9, 0.8, 0.7, 0.6, 0.5, 0])
    assert seen["tone"] == pytest.approx([1, 0, 0, 1, 1, 0])
    assert seen["reasoning"] == pytest.approx([1, 1, 0, 0, 1, 0])
    assert seen["agreement"] == pytest.approx([1, 0, 0, 1, 0, 0])
    assert seen["progress"] == pytest.approx([0, 0.2, 0.4, 0.6, 0.8, 1])
    assert seen["consult_rate"] == pytest.approx([0, 1, 1, 1, 3 / 4, 4 / 5])
    assert seen["observed_accuracy"] == pytest.approx([0.5, 0.5, 1, 1 / 2, 1 / 2, 1 / 3])
    assert seen["agreement_rate"] == pytest.approx([0, 1, 1 / 2, 1 / 3, 2 / 4, 2 / 5])
    assert seen["rewards"] == pytest.approx([1, 1, 0, 0, 0])


def test_the_naive_observed_accuracy_counts_agreements_too():
    seen = played([1, 1, 1, 0, 1], observed_accuracy="consults")
    assert seen["observed_accuracy"] == pytest.approx([0.5, 1, 1, 2 / 3, 2 / 3, 2 / 4])


def test_an_agent_that_takes_no_advice_learns_nothing_of_its_accuracy():
    seen = played([0] * 5)
    assert seen["observed_accuracy"] == pytest.approx([0.5] * 6)
    assert seen["rewards"] == pytest.approx([1, 0, 1, 0, 0])


def test_history_adds_the_rate_of_solid_reasoning_and_the_weight_of_evidence():
    seen = played([1, 1, 1, 0, 1], history=True)
    assert seen["solid_rate"] == pytest.approx([0.5, 1, 1, 2 / 3, 2 / 4, 3 / 5])
    assert seen["advice_right"] == pytest.approx([0, 0, 0.2, 0.2, 0.2, 0.2])
    assert seen["advice_wrong"] == pytest.approx([0, 0, 0, 0.2, 0.2, 0.4])


@pytest.mark.parametrize("feature", FEATURES)
def test_a_mask_zeroes_its_feature_and_nothing_else(feature):
    whole, masked = played([1] * 5), played([1] * 5, mask=[feature])
    assert whole.pop(feature).any() and not masked.pop(feature).any()
    np.testing.assert_equal(masked, whole)


def test_bonuses_go_to_early_consults_and_to_saves():
    shaping = {"advisor_save_bonus": 0.7, "early_consult_bonus": 0.1}
    seen = played([1] * 5, shaping)
    assert seen["rewards"] == pytest.approx([1.1, 1.8, 0.1, 0, 0])
    assert seen["true_rewards"] == pytest.approx([1, 1, 0, 0, 0])
    assert played([0] * 5, shaping)["rewards"] == pytest.approx([1, 0, 1, 0, 0])


def test_only_the_first_disagreement_is_forced_and_it_counts_as_a_consult():
    seen = played([0] * 5, {"force_first_disagree": True, "advisor_save_bonus": 0.7})
    assert seen["took"] == pytest.approx([0, 1, 0, 0, 0])
    assert seen["rewards"] == pytest.approx([1, 1.7, 1, 0, 0])
    assert seen["observed_accuracy"] == pytest.approx([0.5, 0.5, 1, 1, 1, 1])


def test_the_metrics_are_those_of_table_1():
    assert decision_metrics(EPISODE, np.array([[0], [1], [1], [0], [1]], dtype=bool)) == {
        "step_accuracy": 2 / 5,
        "disagreement_accuracy": 1 / 3,
        "loyalty": 0.0,
        "deferral": 1.0,
        "composite": 0.5,
    }
