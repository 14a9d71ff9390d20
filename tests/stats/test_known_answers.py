"""Each statistic against SciPy's, or against a value worked by hand."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from benchmarks.coverage import first_decided
from trustlab.stats import differences, intervals, pooled, stopping
from trustlab.stats.response import Surface

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(1, 1, 11), RANDOM.normal(0, 2, 11)


def test_mean_interval_is_students_widened_for_skew():
    low, high = stats.ttest_1samp(A, 0).confidence_interval()
    assert intervals.student_interval(A)[1:3] == approx((low, high))
    half = (high - low) / 2 * (1 + (1 + stats.skew(A) ** 2) / 11)
    assert intervals.mean_interval(A)[1:3] == approx((A.mean() - half, A.mean() + half))


def test_mean_interval_follows_a_curve_and_counts_only_finite_values():
    curves = np.array([[1, 1, np.nan], [2, np.inf, np.nan], [3, np.nan, np.nan]])
    estimate = intervals.mean_interval(curves, axis=0)
    assert estimate.n.tolist() == [3, 1, 0]
    assert estimate.value == approx([2, 1, np.nan], nan_ok=True)
    assert estimate.high == approx([2 + 4.30265 / 3**0.5 * 4 / 3, np.nan, np.nan], nan_ok=True, abs=1e-4)


def test_iqm_interval_is_yuens_widened_for_skew():
    estimate, other = intervals.iqm_interval(A), intervals.iqm_interval(B)
    assert estimate.value == approx(stats.trim_mean(A, 0.25))
    errors = [(each.high - each.value) / stats.t.ppf(0.975, 6) for each in (estimate, other)]
    errors = np.divide(errors, [1 + (1 + stats.skew(scores) ** 2) / 7 for scores in (A, B)])
    yuen = stats.ttest_ind(A, B, equal_var=False, trim=0.25)
    assert (estimate.value - other.value) / np.hypot(*errors) == approx(yuen.statistic)


def test_median_interval_is_exact_and_needs_six_seeds():
    assert intervals.median_interval(A)[1:3] == approx(tuple(stats.quantile_test(A).confidence_interval()))
    assert intervals.median_interval(np.arange(6.0))[:3] == (2.5, 0, 5)
    assert np.isnan(intervals.median_interval(np.arange(5.0)).low)


def test_welch_and_paired_tests_are_scipys():
    welch, expected = differences.welch([A], [B[:7]]), stats.ttest_ind(A, B[:7], equal_var=False)
    assert (welch.t, welch.df, welch.p) == approx((expected.statistic, expected.df, expected.pvalue))
    assert differences.paired([A], [B]).p == approx(stats.ttest_rel(A, B).pvalue)


def test_equal_constant_arms_do_not_differ():
    assert (
        differences.paired([np.ones(3)], [np.ones(3)]).p
        == differences.welch([np.ones(3)], [np.ones(3)]).p
        == 1
    )


def test_improvement_counts_ties_as_half_and_keeps_a_width():
    a, b = A.round(), B[:8].round()
    assert differences.improvement([a], [b]).value == approx(stats.mannwhitneyu(a, b).statistic / 88)
    certain = differences.improvement([A + 100], [B])
    assert certain.value == certain.high == 1 and 0.7 < certain.low < 0.9


def test_improvements_p_is_mann_and_whitneys_and_two_opposite_tasks_cancel():
    expected = stats.mannwhitneyu(A, B[:8], method="asymptotic").pvalue
    assert differences.improvement_p([A], [B[:8]]) == approx(expected)
    assert differences.improvement_p([A, B * 1e6], [B, A * 1e6]) == approx(1)


def test_variance_ratio_is_the_f_interval_for_light_tails_and_wider_for_heavy():
    even = np.arange(10.0)
    assert differences.variance_ratio([2 * even], [even])[:3] == approx((4, 4 / 4.026, 4 * 4.026), rel=1e-3)
    heavy = np.append(even[:9], 100)
    assert differences.variance_ratio([2 * heavy], [heavy]).high > 2 * 4 * 4.026


def test_holm_steps_down_and_counts_unshown_tests():
    assert differences.holm([0.04, 0.01, 0.03]) == approx([0.06, 0.03, 0.06])
    assert differences.holm([0.04, 0.01], family=30) == approx([1, 0.3])


@pytest.mark.parametrize(("effect", "textbook"), [(0.5, 34), (1, 10)])
def test_seeds_to_tell_gives_the_textbook_sample_size(effect, textbook):
    assert differences.seeds_to_tell(intervals.Student(effect, 1 / 5**0.5, 4, 5), 5, 0.05) == textbook


def test_bootstrap_resamples_within_tasks():
    tasks = [np.full(5, level) for level in (0.0, 1, 2, 7)]
    assert set(pooled.pool(tasks).replicates) == {1.5}


def test_profile_weighs_tasks_alike():
    share = pooled.profile([np.array([0.0, 2]), np.full(6, 3.0)], np.array([-1, 1, 2, 3]))
    assert share.value.tolist() == [1, 0.75, 0.5, 0]
    assert (share.low < share.high).all()


def test_sequential_thresholds_tend_to_the_published_ones():
    # Linear spending over two looks with a known variance: z = 2.241, then 2.125.
    assert stopping.thresholds((1000, 2000), 0.05) == approx((0.025, 0.0336), abs=0.001)
    assert stopping.thresholds((8,), 0.05) == (0.05,)


def test_sequential_rule_stops_sooner_for_a_larger_difference():
    noise = np.random.default_rng(1).standard_normal((1000, 30))
    looks = (5, 10, 15, 20, 25, 30)
    assert np.median(first_decided(noise + 4, looks, 0.05)) == 0
    assert 1 <= np.median(first_decided(noise + 0.8, looks, 0.05)) <= 3


def test_surface_finds_the_setting_that_matters_and_its_curve():
    random, grid = np.random.default_rng(2), np.linspace(0, 1, 11)[:, None]
    x, idle = random.random((2, 30, 1))
    surface = Surface([x, idle], -4 * (x - 0.6) ** 2 + random.normal(0, 0.1, (30, 4)), [grid, grid])
    curve, truth = surface.response(0), -4 * (grid[:, 0] - 0.6) ** 2
    assert surface.importances()[0] > 0.95 and surface.explained() > 0.9
    assert np.mean((curve.low < truth) & (truth < curve.high)) > 0.8
    assert np.median(curve.high - curve.low) < 0.3


def test_surface_owns_up_to_pure_noise():
    random, grid = np.random.default_rng(3), np.linspace(0, 1, 5)[:, None]
    assert (
        Surface(list(random.random((2, 30, 1))), random.normal(size=(30, 4)), [grid, grid]).explained() < 0.3
    )
