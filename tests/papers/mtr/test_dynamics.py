from math import log

import numpy as np
import pytest

from tests.papers.mtr.rollouts import actor, context, rollout
from trustlab.papers.mtr.trust import dynamics


def described(indices, n=512, **trust):
    monitor = dynamics.Dynamics(context(**trust))
    for index in indices:
        monitor.watch(actor(index))
    return monitor.describe(rollout(0, n))


def test_gaussian_descriptors_match_values_worked_out_by_hand():
    means = np.array([[[1.0, 0]], [[0, 2]], [[0, 3]]])
    stds = np.array([[[1.0, 1]], [[2, 1]], [[2, 1]]])
    found = dynamics.gaussian_descriptors(means, np.log(stds))
    # KL(old, new) = log(s1 / s0) + (s0² + (m0 − m1)²) / 2 s1² − 1/2, summed over dimensions.
    first, second = (log(2) + 2 / 8 - 0.5) + (5 / 2 - 0.5), 0.5
    assert found["drift"] == pytest.approx([(first + second) / 2])
    assert found["consensus"] == pytest.approx([5**0.5 / 3])  # The length of (1, 2) / 3.
    assert found["entropy_variance"] == pytest.approx([2 / 9 * log(2) ** 2])  # Of 0, log 2, log 2.


def test_categorical_descriptors_match_values_worked_out_by_hand():
    found = dynamics.categorical_descriptors(np.log([[[0.8, 0.2]], [[0.2, 0.8]], [[0.1, 0.9]]]) + 500)
    assert found["drift"] == pytest.approx([(0.6 * log(4) + 0.2 * log(2) + 0.8 * log(8 / 9)) / 2])
    assert found["consensus"] == pytest.approx([2 / 3])
    assert found["entropy_variance"] == pytest.approx([2 / 9 * (0.500402 - 0.325083) ** 2], rel=1e-4)


def test_a_deviation_shared_by_all_states_counts_as_if_it_were_repeated():
    random = np.random.default_rng(0)
    means, log_stds = random.normal(size=(5, 7, 3)), random.normal(size=(5, 1, 3))
    repeated = dynamics.gaussian_descriptors(means, log_stds.repeat(7, axis=1))
    for name, values in dynamics.gaussian_descriptors(means, log_stds).items():
        np.testing.assert_allclose(values, repeated[name], strict=True)


def test_nothing_is_described_until_there_are_four_actors():
    assert described(range(3)) == {}
    assert list(described(range(4))) == ["drift", "entropy_variance", "consensus"]


def test_only_the_chosen_descriptors_are_reported():
    assert list(described(range(4), descriptors=["consensus", "drift"])) == ["drift", "consensus"]


def test_actors_older_than_the_window_are_forgotten():
    np.testing.assert_equal(described(range(20), window=5), described(range(15, 20)))


def test_evaluating_states_in_chunks_changes_nothing(monkeypatch):
    whole = described(range(6))
    monkeypatch.setattr(dynamics, "CHUNK", 600)
    for name, values in described(range(6)).items():
        np.testing.assert_allclose(values, whole[name])


def test_a_thinned_window_is_separate_consecutive_pairs_spread_over_it():
    assert dynamics.thinned(50, 6)[0].tolist() == [8, 9, 24, 25, 40, 41]
    for kept in range(4, 60):
        for most in range(4, 60):
            chosen, (earlier, later) = dynamics.thinned(kept, most)
            assert len(set(chosen)) == len(chosen) <= most and chosen.max() < kept
            assert (chosen[later] - chosen[earlier] == 1).all()


def test_a_thinned_window_estimates_the_same_drift():
    whole, thin = described(range(400), window=400), described(range(400), window=400, thin=200)
    assert thin["drift"].mean() == pytest.approx(whole["drift"].mean(), rel=0.1)
