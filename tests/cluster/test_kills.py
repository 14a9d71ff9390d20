import pytest

from benchmarks.kills import TARGETS, disturb


@pytest.mark.long
def test_killing_driver_worker_and_tracking_server_loses_and_repeats_nothing(tmp_path, tracking_server):
    tally = disturb(tmp_path, tracking_server, kills=3, seed=0, steps=200_000)
    assert [tally[target] for target in TARGETS] == [1, 1, 1]
