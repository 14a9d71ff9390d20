import numpy as np

from benchmarks.speed import operations
from benchmarks.timing import race, spread
from trustlab.engine.native.layout import Layout


def test_a_race_interleaves_its_contenders_and_leaves_out_the_warm_up():
    clock = iter(range(6))
    times = race({"a": clock.__next__, "b": clock.__next__}, repeats=2)
    assert {name: own.tolist() for name, own in times.items()} == {"a": [2, 4], "b": [3, 5]}


def test_a_spread_is_the_median_and_the_extremes():
    assert spread(np.array([0.5, 12345, 2]), "×") == "2.00× (0.500 to 12,300)"


def test_operations_count_each_product_once_forward_and_twice_back_but_for_the_first_layer():
    # The actor's products have 15 and 10 weights, and the critic's 21 and 7.
    assert operations(Layout(3, 2, "categorical", (5,), (7,))) == (2 * 53, 2 * (2 * 36 + 3 * 17))
