"""What the dispatcher asks for and makes of lost workers, and what the driver needs of Ray."""

from dataclasses import replace

import pytest

from tests.sweeps import ADVISOR, stored
from trustlab import SweepError
from trustlab.sweep.cluster import internals
from trustlab.sweep.driver.dispatch import RETRIES, Dispatcher
from trustlab.sweep.planning.jobs import missing
from trustlab.sweep.worker.pack import Pack


def dispatcher_of(workspace, seeds):
    sweep = stored(ADVISOR | {"train": {"steps": 10**9}, "seeds": seeds}, workspace)
    return Dispatcher(sweep, iter([missing(sweep)]), workers=lambda: 1)


def test_a_sweep_with_one_worker_could_use_one_for_each_run(tmp_path):
    dispatcher = dispatcher_of(tmp_path, 50)
    assert (dispatcher.usable(1000), dispatcher.usable(20)) == (50, 20)


def test_a_pack_that_keeps_losing_workers_is_halved_until_the_cause_is_alone(tmp_path):
    dispatcher, handed = dispatcher_of(tmp_path, 2), []
    while request := dispatcher.next("worker"):
        handed.append([job.run.seed for job in request.jobs])
        dispatcher.lose("worker")
    assert sorted(handed) == sorted([[0, 1], [0], [1]] * (RETRIES + 1)) and len(dispatcher.failed) == 2


@pytest.mark.slow
def test_a_run_that_gets_on_between_lost_nodes_never_fails_and_loses_no_stored_step(tmp_path):
    dispatcher, reached = dispatcher_of(tmp_path, 1), [0]
    for _ in range(RETRIES + 3):
        pack = Pack(replace(dispatcher.next("spot"), checkpoint_seconds=0))
        while not (status := pack.work(0)).safe:
            dispatcher.report("spot", status)
        dispatcher.report("spot", status)
        reached += status.reached.values()
        pack.close()
        dispatcher.lose("spot")
    assert not dispatcher.failed and reached == sorted(set(reached))


@pytest.mark.slow
def test_a_ray_without_a_private_name_is_refused_by_that_name_and_left_as_it_was(monkeypatch):
    from ray._private import node, utils

    before = node.Node.start_api_server
    monkeypatch.delattr(utils, "get_dashboard_dependency_error")
    with pytest.raises(SweepError, match=r"lacks ray._private.utils.get_dashboard.*install the Ray"):
        internals.lean(verbose=False).__enter__()
    assert node.Node.start_api_server is before
