"""The repair that leaves true surprises alone, and the distributional critic that it is set against."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from pydantic import ValidationError

from tests.papers.mtr.rollouts import ACTIONS, biased, context, make_loop, rollout
from trustlab import InputError
from trustlab.engine.native.layout import Mlp
from trustlab.papers.mtr.trust import baselines
from trustlab.papers.mtr.trust.loop import TrustLoop, metrics
from trustlab.papers.mtr.trust.parts import Context
from trustlab.papers.mtr.trust.settings import TrustSettings
from trustlab.tasks.gym.settings import RareBonus

N = 2048


def rare(experience):
    return experience.raw_successors[:, 1] > 2.5


def tails(experience):
    return np.random.default_rng(experience.start).standard_t(4, N)


TRUE_REWARDS = {
    "smooth": lambda e: e.rewards,
    "rare bonus": lambda e: e.rewards + 50 * rare(e),
    "rare penalty": lambda e: e.rewards - 5 * rare(e),
    "sparse goal": lambda e: 1.0 * rare(e),
    "constant": lambda e: np.ones(N),
    "dice": lambda e: np.random.default_rng(e.start).integers(1, 7, N) ** 3.0,
    "noisy": lambda e: e.rewards + tails(e),
    "hard to draw": lambda e: -(np.arctan2(*e.raw_observations.T[:2]) ** 2),
}


def reviews(loop, kind, rates, above=-np.inf, n=N):
    """The true, observed and learnt rewards, the flags of corruption and of rare states, by rollout."""
    rows = []
    for index, rate in enumerate(rates):
        true = rollout(index, n)
        true = true._replace(rewards=TRUE_REWARDS[kind](true))
        told, corrupted = biased(true, rate, above)
        rows.append([true.rewards, told.rewards, loop.review(told, corrupted).rewards, corrupted, rare(true)])
    return map(np.array, zip(*rows, strict=True))


@pytest.mark.parametrize("kind", TRUE_REWARDS)
def test_clean_rewards_stay_to_the_bit(kind):
    loop = make_loop("repair-ppo")
    true, _, learnt, *_ = reviews(loop, kind, [0] * 6)
    assert (learnt == true).all()
    assert metrics(loop.get_state()) == {"rewards_changed": 0, "suspect_share": 0}


@pytest.mark.parametrize(("rate", "above"), [(0.05, -np.inf), (0.3, 0.5), (0.7, 0.5), (0.7, -np.inf)])
def test_junk_is_replaced_by_nearly_the_true_reward(rate, above):
    true, told, learnt, corrupted, _ = reviews(make_loop("repair-ppo"), "smooth", [rate] * 3, above)
    assert np.abs(learnt - true).mean() < 0.02 * np.abs(told - true).mean()
    assert (learnt == true)[~corrupted].mean() > 0.99


@pytest.mark.parametrize(("kind", "size"), [("rare bonus", 50), ("sparse goal", 1)])
def test_true_bonuses_are_kept_among_junk(kind, size):
    loop = TrustLoop(context("repair-ppo"), bonus=RareBonus(feature=1, above=2.5, reward=size))
    true, _, learnt, corrupted, paid = reviews(loop, kind, [0.5] * 6)
    assert (paid & ~corrupted).sum() > 30 and (learnt == true)[paid & ~corrupted].all()
    assert np.abs(learnt - true)[corrupted & ~paid].mean() < 0.1
    assert metrics(loop.get_state())["bonuses_kept"] == 1


def test_the_share_of_bonuses_kept_shows_that_regression_erases_them():
    loop = TrustLoop(context("regressed-ppo"), bonus=RareBonus(feature=1, above=2.5, reward=50))
    reviews(loop, "rare bonus", [0] * 2)
    assert metrics(loop.get_state())["bonuses_kept"] < 0.1


@pytest.mark.parametrize("n", [256, 2048, 5000])
def test_an_audit_says_when_and_how_much_and_changes_nothing(n):
    loop, each = make_loop("repair-ppo", regulator="none"), -(-4096 // n)
    _, told, learnt, corrupted, _ = reviews(loop, "smooth", [0] * each + [0.3] * each + [0] * each, n=n)
    found, (first, *_, last) = metrics(loop.get_state()), np.flatnonzero(corrupted)
    assert (learnt == told).all() and "rewards_changed" not in found
    assert found["suspect_share"] == pytest.approx(corrupted.mean(), rel=0.1)
    assert [found["suspect_from"], found["suspect_until"]] == pytest.approx([first, last], abs=256)
    assert "look corrupted" in loop.review(*biased(rollout(3 * each, n), 0)).note


def test_the_alarm_falls_silent_once_the_junk_has_stopped():
    true, _, learnt, *_ = reviews(loop := make_loop("repair-ppo"), "smooth", [0.5] + [0] * 6)
    assert not loop.monitor.alarmed and (learnt == true)[-2:].all()


@pytest.mark.parametrize("odd", [np.nan, np.inf, 1e200])
def test_one_reward_that_is_no_ordinary_number_is_passed_on_and_then_forgotten(odd):
    loop, first = make_loop("repair-ppo"), rollout(0, N)
    first.rewards[9] = odd
    with np.errstate(all="ignore"):
        np.testing.assert_equal(loop.review(first, np.zeros(N)).rewards, first.rewards)
    true, _, learnt, *_ = reviews(loop, "smooth", [0.3])
    assert np.abs(learnt - true).mean() < 0.05


@pytest.mark.parametrize(
    ("features", "history", "message"),
    [
        (4, 100, "from 138 to 8,192"),
        (4, 10_000, "not 10,000"),
        (348, 2048, "from 2,890"),
        (7056, 8192, "2,023"),
    ],
)
def test_a_history_or_an_observation_past_the_limits_is_refused(features, history, message):
    settings = TrustSettings.model_validate({"name": "audit", "history": history})
    with pytest.raises(InputError, match=message):
        TrustLoop(Context(settings, 0, Box(0, 1, (features,)), ACTIONS, None))


@pytest.mark.parametrize(
    ("trust", "message"),
    [
        ("adit", "use repair or audit"),
        ({"name": "audit", "regulator": "replace"}, "give only one"),
        ({"critic": {"bins": 8}}, '"critic" has no effect'),
        ({"every": 100}, "every"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(trust, message):
    with pytest.raises(ValidationError, match=message):
        TrustSettings.model_validate(trust)


def test_the_critics_gradient_is_that_of_the_ordinal_cross_entropy():
    random, network = np.random.default_rng(0), Mlp((3, 5, 6))
    parameters = baselines.untrained(network, random)["parameters"]
    inputs, labels = random.standard_normal((20, 3), np.float32), random.integers(0, 6, 20)
    w, b, v, c = tensors = [
        torch.tensor(x, requires_grad=True) for pair in network.layers(parameters) for x in pair
    ]
    logits, wanted = (torch.tensor(inputs) @ w + b).tanh() @ v + c, torch.tensor(labels)
    losses = torch.nn.functional.cross_entropy(logits, wanted, reduction="none")
    ((1 + (logits.argmax(1) - wanted).abs() / 5) * losses).mean().backward()
    slope = baselines.gradient(network, parameters, inputs, labels, ordinal=True)
    for ours, tensor in zip((x for pair in network.layers(slope) for x in pair), tensors, strict=True):
        np.testing.assert_allclose(ours, tensor.grad, atol=1e-6)


@pytest.mark.parametrize(("losses", "chosen"), [([1.0], 0), ([0, 3, 5, 6], 3), ([0, 3, 4, 6, 7], 2)])
def test_the_vote_goes_to_the_critic_after_which_the_loss_grows_faster(losses, chosen):
    assert baselines.vote(np.array(losses)) == chosen


def test_the_critic_undoes_most_of_a_bias():
    loop = make_loop("critic-ppo", critic={"bins": 12, "steps": 40})
    true, told, learnt, *_ = reviews(loop, "smooth", [0.3] * 4)
    assert np.abs(learnt - true)[-1].mean() < 0.25 * np.abs(told - true)[-1].mean()
