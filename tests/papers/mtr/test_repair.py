import numpy as np
import pytest
from gymnasium.spaces import Discrete
from scipy.special import log_softmax

from tests.papers.mtr.rollouts import biased, make_loop, play, rollout
from trustlab.engine.native.layout import Mlp
from trustlab.papers.mtr.trust import baselines, reward_model
from trustlab.papers.mtr.trust.loop import metrics

PREDICTING = ["repair-ppo", "regressed-ppo", "distributional-ppo"]
NONE = np.zeros(512, bool)


def error(verdict, index):
    return np.sqrt(np.mean((verdict.rewards - rollout(index).rewards) ** 2))


@pytest.mark.parametrize(("rate", "above"), [(0.3, -np.inf), (0.7, 0), (0.7, -np.inf)])
def test_replaced_rewards_are_found_and_repaired_even_as_the_majority(rate, above):
    loop = make_loop("repair-ppo")
    last = play(loop, range(5), rate, above)[-1]
    assert error(last, 4) < 0.1
    assert metrics(loop.get_state())["corruption_auroc"] > 0.95
    assert last.logged["trust"] == pytest.approx(1 - biased(rollout(4), rate, above)[1].mean(), abs=0.03)
    assert (last.policy_weights == 1).all()


def test_a_model_of_inverted_rewards_is_dropped_once_true_ones_return():
    loop = make_loop("repair-ppo", history=512)
    for index in range(3):
        loop.review(rollout(index)._replace(rewards=-rollout(index).rewards), ~NONE)
    assert error(play(loop, [3], 0.3)[0], 3) < 0.1


@pytest.mark.parametrize("unit", [1e-4, 1e6])
def test_repair_does_not_depend_on_the_rewards_unit(unit):
    experience, corrupted = biased(rollout(0), 0.3)
    plain = make_loop("repair-ppo").review(experience, corrupted)
    scaled = make_loop("repair-ppo").review(experience._replace(rewards=unit * experience.rewards), corrupted)
    np.testing.assert_allclose(scaled.rewards / unit, plain.rewards, atol=0.01)


def test_a_residual_is_that_of_a_fit_without_its_sample():
    random = np.random.default_rng(0)
    terms = np.column_stack([np.ones(30), random.normal(size=(30, 5))]).astype(np.float32)
    rewards, weights = random.normal(size=30), random.uniform(0.2, 1, 30)
    residuals = reward_model.least_squares(terms, rewards, weights).residuals
    for left_out in range(30):
        roots = np.sqrt(weights) * (np.arange(30) != left_out)
        coefficients = np.linalg.lstsq(terms * roots[:, None], rewards * roots)[0]
        assert residuals[left_out] == pytest.approx(
            rewards[left_out] - terms[left_out] @ coefficients, abs=2e-3
        )


def test_the_noise_model_is_a_density():
    grid = np.linspace(-300, 300, 600_001)
    assert np.trapezoid(reward_model.student(grid**2, 2.5)[0], grid) == pytest.approx(1)


def test_regression_follows_the_mean_and_so_keeps_a_bias():
    last = play(make_loop("regressed-ppo"), range(4), 0.3)[-1]
    true = rollout(3).rewards.mean()
    assert last.rewards.mean() == pytest.approx(0.7 * true + 0.3 * -5, abs=0.3)
    assert error(play(make_loop("regressed-ppo"), range(4), 0)[-1], 3) < 0.05


def test_the_distributional_critic_follows_the_mode():
    last = play(make_loop("distributional-ppo"), range(10), 0.3)[-1]
    assert error(last, 9) < 0.8  # About the width of a bin; unrepaired, it is over 3.


def test_the_critics_gradient_matches_finite_differences():
    random, network = np.random.default_rng(0), Mlp((3, 4, 4, 5))
    parameters, inputs, labels = (
        random.normal(size=network.size),
        random.normal(size=(6, 3)),
        np.arange(6) % 5,
    )

    def loss(at):
        return -log_softmax(baselines.activations(network, at, inputs)[-1], axis=1)[range(6), labels].mean()

    steps = 1e-6 * np.eye(network.size)
    expected = [(loss(parameters + step) - loss(parameters - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(baselines.gradient(network, parameters, inputs, labels), expected, atol=1e-7)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("preset", PREDICTING)
@pytest.mark.parametrize("n", [1, 2, 64])
def test_degenerate_rollouts_give_finite_rewards(preset, n):
    experience, still = rollout(0, n), np.zeros((n, 4))
    for changes in (
        {},
        {"rewards": np.ones(n)},
        {"rewards": np.arange(n) == 0},
        {"raw_observations": still, "raw_successors": still, "actions": np.zeros((n, 2))},
        {"raw_successors": still + np.inf, "rewards": np.linspace(0, 1e20, n)},
    ):
        loop, odd = make_loop(preset), experience._replace(**changes)
        for _ in range(2):
            verdict = loop.review(odd._replace(rewards=odd.rewards.astype(float)), np.zeros(n, bool))
            assert np.isfinite(verdict.rewards).all()


def test_a_constant_reward_is_kept_exactly():
    verdict = make_loop("repair-ppo").review(rollout(0)._replace(rewards=np.ones(512)), NONE)
    assert (verdict.rewards == 1).all()


def test_discrete_actions_are_modelled_one_by_one():
    choices = np.arange(512) % 3
    clean = rollout(0)._replace(actions=choices, rewards=np.array([1.0, 3, 2])[choices])
    verdict = make_loop("repair-ppo", actions=Discrete(3)).review(*biased(clean, 0.3))
    np.testing.assert_allclose(verdict.rewards, clean.rewards, atol=0.05)
