import numpy as np
import pytest
from scipy import stats

from benchmarks.coverage import SEEDS, SHAPES, on_real_seeds, simulate, width_over_students

REPEATS = 3000
CHANCE = 0.02
"""What so few repeats can miss a rate by."""


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("shape", SHAPES)
def test_error_rates_are_met_or_are_those_in_the_manual(shape, seeds):
    for kind, method, rate in simulate(shape, seeds, REPEATS):
        if kind == "coverage" and not (method == "median" and seeds < 6):
            assert rate > (0.94 if shape == "normal" else 0.89) - CHANCE, method
        elif kind == "false positives":
            assert rate < 0.06 + CHANCE, method
        elif kind == "for contrast":
            assert rate > 0.1, "looking again and again, uncorrected, should fail this check"


@pytest.mark.parametrize("seeds", [5, 10, 30])
def test_a_means_interval_holds_on_scores_as_skewed_as_real_ones_where_students_does_not(seeds):
    runs = stats.gamma.ppf((np.arange(60) + 0.5) / 60, 2.5)
    held = on_real_seeds(runs, seeds, 20_000, np.random.default_rng(0))
    assert held["mean"] > 0.945 > held["for contrast: Student's t"]


def test_a_means_interval_is_little_wider_than_students_on_ten_normal_scores():
    assert 1 < width_over_students(10, REPEATS) < 1.25
