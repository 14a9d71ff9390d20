import numpy as np
import pytest

from benchmarks.arithmetic import DOMAINS, apply, largest_error


@pytest.mark.parametrize("function", DOMAINS)
def test_approximated_functions_are_within_a_few_roundings(build, function):
    assert largest_error(function, stride=4001) < 5e-7


@pytest.mark.parametrize("function", DOMAINS)
def test_approximated_functions_pass_on_a_nan(build, function):
    assert np.isnan(apply(function, np.array([np.nan, -np.nan]))).all()


def test_approximated_functions_are_right_at_their_ends(build):
    assert apply("exp", np.array([-np.inf, -200, 0, 200, np.inf])).tolist() == [0, 0, 1, np.inf, np.inf]
    assert apply("tanh", np.array([-np.inf, 0, 1e30])) == pytest.approx([-1, 0, 1], abs=3e-7)
    assert apply("log", np.ones(1)) == apply("sqrt", np.zeros(1)) == 0
