import numpy as np
import pandas as pd
import pytest
from scipy import stats

from trustlab.stats.factorial import Factorial
from trustlab.stats.intervals import mean_interval


def fit(scores):
    """Of `[*levels, seeds]`, with NaN for a missing run."""
    runs = np.argwhere(np.isfinite(scores))
    return Factorial(runs[:, :-1], runs[:, -1], scores[np.isfinite(scores)])


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def test_the_worked_example_of_maxwell_and_delaney_comes_out():
    """Designing Experiments and Analyzing Data (2004), tables 12.1 and 12.5: noise by angle by subject."""
    quiet = [
        [7, 7, 8, 7, 9, 6, 8, 8, 9, 8],
        [7, 8, 8, 9, 11, 7, 8, 10, 10, 7],
        [8, 8, 9, 9, 9, 6, 10, 11, 9, 9],
    ]
    noisy = [
        [8, 6, 11, 8, 8, 6, 9, 9, 8, 9],
        [10, 8, 13, 13, 11, 8, 12, 12, 12, 11],
        [13, 10, 13, 15, 12, 9, 14, 15, 13, 13],
    ]
    scores = 60.0 * np.array([quiet, noisy])
    model = fit(scores)
    tests = [model.test(term) for term in model.terms]
    assert [test.share * scores.var() * 60 for test in tests] == pytest.approx([285_660, 289_920, 105_120])
    assert [test.own_f for test in tests] == pytest.approx([33.77, 40.72, 45.31], abs=0.005)


def test_both_errors_are_those_of_the_usual_analyses():
    from statsmodels.formula.api import ols
    from statsmodels.stats.anova import AnovaRM, anova_lm

    scores = normal(3, 4, 6) + 5 * normal(6)
    table = pd.DataFrame(np.argwhere(scores), columns=["a", "b", "seed"]).astype(str).assign(y=scores.ravel())
    model = fit(scores)
    tests = [model.test(term) for term in model.terms]
    repeated = AnovaRM(table, "y", "seed", ["a", "b"]).fit().anova_table["F Value"]
    blocks = anova_lm(ols("y ~ seed + a * b", table).fit()).F[["a", "b", "a:b"]]
    assert [test.own_f for test in tests] == pytest.approx(list(repeated))
    assert [test.pooled_f for test in tests] == pytest.approx(list(blocks))


@pytest.mark.parametrize("lost", [0, 1])
def test_two_levels_get_the_paired_test_and_its_interval(lost):
    scores = normal(2, 6) + 5 * normal(6)
    paired = stats.ttest_rel(*scores[::-1, lost:])
    scores[0, :lost] = np.nan
    assert fit(scores).test((0,)).p == pytest.approx(paired.pvalue)
    assert np.ravel(fit(scores).gaps((0,)).interval()[1:3]) == pytest.approx(paired.confidence_interval())


def test_a_levels_interval_is_that_of_its_seeds_means():
    scores = normal(3, 2, 7) ** 2
    for term, seeds in (((0,), scores.mean(1)), ((1,), scores.mean(0)), ((0, 1), scores)):
        assert np.array(fit(scores).means(term)) == pytest.approx(np.array(mean_interval(seeds)))


def test_with_unequal_counts_each_cell_still_weighs_alike():
    scores = normal(2, 2, 10) + np.array([0, 100])[:, None]
    scores[0, 0, 3:] = np.nan
    model = fit(scores)
    assert model.means((0,)).value == pytest.approx(np.nanmean(scores, -1).mean(1))
    assert model.test((0,)).share < 0.001 and model.test((1,)).share > 0.99


def test_a_factor_that_changes_no_run_adds_no_evidence():
    scores = normal(2, 5)
    model = fit(np.repeat(scores[:, None], 8, 1))
    assert model.test((0,)).p == pytest.approx(stats.ttest_rel(*scores).pvalue)
    assert model.test((1,)).p == model.test((0, 1)).p == 1


def test_a_small_steady_effect_is_found_beside_a_noisy_factor():
    assert fit(100 * normal(3, 1, 5) + np.array([0, 1])[:, None] + normal(3, 2, 5) / 10).test((1,)).p < 0.001


def test_a_loss_that_explodes_at_one_level_leaves_the_others_means_alone():
    scores = normal(2, 2, 5) * np.array([1, 1e30])[:, None, None]
    assert np.array(fit(scores).means((0,)))[:, 0] == pytest.approx(mean_interval(scores[0].mean(0)))
