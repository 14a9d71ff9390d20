import pytest

from benchmarks.coverage import SEEDS, SHAPES, simulate
from trustlab.report.compare_words import LEAST_COVERAGE

REPEATS = 3000
CHANCE = 0.02
"""What so few repeats can miss a rate by."""


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("shape", SHAPES)
def test_error_rates_are_met_or_are_those_warned_of(shape, seeds):
    warned = next(percent for below, percent in LEAST_COVERAGE.items() if seeds < below) / 100
    for kind, method, rate in simulate(shape, seeds, REPEATS):
        if kind == "coverage" and not (method == "median" and seeds < 6):
            assert rate > (0.93 if shape == "normal" else warned) - CHANCE, method
        elif kind == "false positives":
            assert rate < 0.06 + CHANCE, method
        elif kind == "for contrast":
            assert rate > 0.1, "looking again and again, uncorrected, should fail this check"
