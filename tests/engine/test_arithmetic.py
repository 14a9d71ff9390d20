import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.wrappers.utils import RunningMeanStd

from trustlab.algorithms import PPO, PPOSettings, discounted_sums
from trustlab.engine.curves import CurveRecorder, finished_episodes
from trustlab.engine.native import kernels
from trustlab.engine.normalizers import ObservationNormalizer, RewardNormalizer
from trustlab.plugin import Spaces


def column(*values, dtype=np.float32):
    return np.array(values, dtype).reshape(1, -1, 1)


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [
        # The errors are 1 + 2 - 2 = 1, 2 + 5 - 4 = 3 (or -2 at a true end) and 3 + 4 - 6 = 1.
        (False, False, [1 + 3.25 / 4, 3 + 1 / 4, 1]),
        (True, False, [1 - 2 / 4, -2, 1]),
        (False, True, [1 + 3 / 4, 3, 1]),
        (True, True, [1 - 2 / 4, -2, 1]),
    ],
)
def test_gae_gives_the_values_worked_out_by_hand(terminated, truncated, expected):
    values, half = column(2, 4, 6), np.array([0.5])
    ends = column(0, terminated, 0, dtype=bool), column(0, truncated, 0, dtype=bool)
    estimates, returns = kernels.gae(column(1, 2, 3), values, column(4, 10, 8), *ends, half, half)
    np.testing.assert_allclose(estimates, column(*expected))
    np.testing.assert_allclose(returns, column(*expected) + values)


@pytest.mark.parametrize("steps", [1, 2, 7, 8, 9])
def test_discounted_sums_are_those_of_a_loop_from_the_end(steps):
    terms, discounts = torch.rand(2, steps, 3, generator=torch.Generator().manual_seed(steps))
    expected = terms.clone()
    for step in reversed(range(steps - 1)):
        expected[step] += discounts[step] * expected[step + 1]
    torch.testing.assert_close(discounted_sums(terms, discounts), expected)


def test_the_loss_gives_the_values_worked_out_by_hand():
    # A fair coin that had probabilities 1/4 and 1 gives ratios 2 and 1/2; the advantages become ±1/√2.
    batch = SimpleNamespace(
        actions=torch.tensor([0, 1]),
        log_prob=torch.tensor([0.25, 1.0]).log(),
        advantages=torch.tensor([5.0, 1.0]),
        returns=torch.tensor([1.0, 5.0]),
        weights=torch.tensor([1.0, 0.5]),
        value_weights=torch.tensor([1.0, 0.25]),
    )
    _, terms = PPO(PPOSettings(), Spaces.plain(1, [2])).loss(
        batch, torch.zeros(2, 2), torch.tensor([2.0, 1.0])
    )
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(
        {
            "policy_loss": -(1.2 - 0.5 * 0.8) / math.sqrt(2) / 2,
            "value_loss": (0.5 * 1 + 0.25 * 0.5 * 16) / 2,
            "entropy": math.log(2),
            "approx_kl": 0.25,
            "clip_fraction": 1,
        }
    )


@pytest.mark.parametrize("copies", [1, 5])
def test_observation_statistics_are_gymnasiums(copies):
    ours, theirs = ObservationNormalizer(1, 3), RunningMeanStd(shape=(3,))
    for batch in np.random.default_rng(0).normal(7, 3, (40, copies, 3)):
        ours.update(batch[None])
        theirs.update(batch)
    np.testing.assert_allclose(ours.mean[0, 0], theirs.mean)
    np.testing.assert_allclose(ours.variance[0, 0], theirs.var)
    assert ours(np.array([[[1e9, -1e9, theirs.mean[2]]]])) == pytest.approx(np.array([[[10, -10, 0]]]))


def test_rewards_scaled_by_the_rollout_equal_rewards_scaled_step_by_step():
    rng = np.random.default_rng(0)
    rewards, ended = rng.normal(1, 2, (1, 60, 3)), rng.random((1, 60, 3)) < 0.1
    statistics, returns, expected = RunningMeanStd(), np.zeros(3), []
    for reward, end in zip(rewards[0], ended[0], strict=True):
        returns = 0.9 * returns + reward
        statistics.update(returns)
        expected.append(np.clip(reward / np.sqrt(statistics.var + 1e-8), -10, 10))
        returns[end] = 0
    scale = RewardNormalizer(np.array([0.9]), 3)
    halves = [scale(rewards[:, part], ended[:, part]) for part in (slice(25), slice(25, None))]
    np.testing.assert_allclose(np.hstack(halves)[0], expected)


def test_episode_returns_carry_over_from_one_rollout_to_the_next():
    total, count, so_far = finished_episodes(
        column(1, 2, 4, 8), column(1, 0, 1, 0, dtype=bool), np.array([[16.0]])
    )
    assert (total, count, so_far) == (23, 2, 8)
    assert finished_episodes(column(1, 2), column(0, 0, dtype=bool), so_far) == (0, 0, 11)


def test_a_curve_has_fifty_points_that_average_their_updates():
    recorder = CurveRecorder(runs=1, updates=150)
    for update in range(1, 151):
        recorder.add(["entropy"], np.array([[[update]], [[1]]]))
        recorder.close_update(update, step=10 * update)
    assert recorder.curves(0) == {"entropy": [(10 * last, last - 1) for last in range(3, 151, 3)]}


def test_first_weights_are_orthogonal_with_the_usual_gains():
    agent = PPOSettings(hidden=(7, 7), state_dependent_std=True, initial_log_std=-1, scale_actions=False)
    first, _, last = agent.first_layers(
        "actor", Spaces.plain(5, (), [-1.0, -1.0], [1.0, 1.0]), seed=0, inputs=5
    )
    np.testing.assert_allclose(first[0] @ first[0].T, 2 * np.eye(5), atol=1e-6)
    np.testing.assert_allclose(last[0].T @ last[0], 1e-4 * np.eye(4), atol=1e-9)
    assert list(last[1]) == [0, 0, -1, -1]
