"""Ray ends the process if a handle is freed while it shuts down. Each test has a thread try just that.

The moment lies inside `ray.shutdown()`: its native worker is gone, and its Python side still points at it.
"""

import gc
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import trustlab
from tests.sweeps import ADVISOR
from trustlab.sweep.cluster import connection

pytestmark = pytest.mark.slow


def at_the_worst_moment(action):
    """Has another thread act once the native worker is gone, as the mirror's thread may by chance."""
    from ray._private.worker import global_worker

    real = global_worker.core_worker

    class Watched:
        def __getattr__(self, name):
            return getattr(real, name)

        def shutdown_driver(self):
            real.shutdown_driver()
            (thread := threading.Thread(target=action)).start()
            thread.join()
            print("acted")

    global_worker.core_worker = Watched()


def handle_in_a_cycle(*others):
    import ray

    cycle = [ray.put(1), *others]
    cycle.append(cycle)
    return cycle


def tunes_garbage_is_collected():
    from trustlab.sweep.driver.progress import Progress

    close = Progress.close

    def close_and_wait_for_the_shutdown(self):
        close(self)
        at_the_worst_moment(gc.collect)

    Progress.close = close_and_wait_for_the_shutdown
    gc.disable()  # So that no earlier collection takes Tune's garbage by chance.
    trustlab.run(ADVISOR | {"agent": "random", "seeds": 1}, workspace=os.environ["WORKSPACE"])
    assert not gc.isenabled()


def a_collection_is_under_way():
    begun, worst = threading.Event(), threading.Event()

    class Slow:
        def __del__(self):
            begun.set()
            worst.wait(3)

    gc.disable()
    with connection.connected(verbose=False):
        handle_in_a_cycle(Slow())
        (collector := threading.Thread(target=gc.collect)).start()
        begun.wait()
        at_the_worst_moment(lambda: (worst.set(), collector.join()))


def allocating_starts_a_collection():
    def drop_and_allocate():
        held.clear()
        gc.set_threshold(100, 1, 1)
        return [[] for _ in range(1_000_000)]

    with connection.connected(verbose=False):
        held = [handle_in_a_cycle()]
        at_the_worst_moment(drop_and_allocate)
    assert gc.isenabled()


def the_caller_shuts_down():
    import ray

    gc.disable()
    ray.init(address=os.environ["RAY_ADDRESS"])
    with connection.connected(verbose=False):
        handle_in_a_cycle()
    at_the_worst_moment(gc.collect)
    ray.shutdown()


def survives(scenario, **variables):
    result = subprocess.run(
        [
            sys.executable,
            "-c",
            f"from tests.sweep.cluster.test_shutdown import {scenario.__name__} as go; go()",
        ],
        cwd=Path(__file__).parents[3],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0 and "acted" in result.stdout, result.stdout + result.stderr


def test_a_sweep_survives_a_collection_of_tunes_garbage_as_ray_shuts_down(tmp_path):
    survives(tunes_garbage_is_collected, WORKSPACE=str(tmp_path))
    assert (tmp_path / "small/results.csv").exists()


def test_ray_shuts_down_only_after_another_threads_collection_has_ended():
    survives(a_collection_is_under_way)


def test_leaving_a_cluster_is_as_safe_whoever_joined_it(shared_ray):
    survives(allocating_starts_a_collection)
    survives(the_caller_shuts_down)
