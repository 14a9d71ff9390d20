"""The Ray that a sweep runs on: the caller's, the one that RAY_ADDRESS names, or else an embedded one."""

import gc
import logging
import os
import secrets
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from trustlab.errors import InputError, SweepError
from trustlab.store.files import Folder, wait_until_visible
from trustlab.store.mirror.address import shared_storage
from trustlab.subprocesses import end, families, watching
from trustlab.sweep.cluster import internals
from trustlab.sweep.cluster.resources import cores

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_CHDIR_TO_TRIAL_DIR": "0", "RAY_DEDUP_LOGS": "0"}
EMBEDDED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "PL_DISABLE_FORK": "1",
    **ONE_THREAD,
}
NICENESS = "RAY_worker_niceness"
"""What Ray adds to a worker's. Its own 15 would starve a sweep on a busy machine."""
TOKEN = secrets.token_hex(32)
"""Keeps the machine's other users out of an embedded Ray, without a file in the home folder."""


@contextmanager
def connected(verbose: bool, runs: int = 0) -> Iterator[None]:
    """If that many `runs` can use its cores, an embedded Ray starts its workers while Tune loads here."""
    with ExitStack() as stack:
        address = os.environ.get("RAY_ADDRESS")
        stack.enter_context(environment(QUIET))
        import ray

        if not verbose:
            stack.enter_context(_logs_to_file())
        if ray.is_initialized():
            stack.callback(_collect_garbage)  # For the caller's own shutdown: see `_shut_down`.
        elif address:
            ray.init(address=address, log_to_driver=verbose, configure_logging=False)
            stack.callback(_shut_down)
        else:
            stack.enter_context(_embedded(verbose, runs))
            stack.enter_context(internals.plain_workers())
        yield


def check(folder: Folder, device: str) -> None:
    """Stops unless the cluster can train this sweep and each of its nodes sees the sweep's folder."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    own = ray.get_runtime_context().get_node_id()
    others = [n for n in ray.nodes() if n["Alive"] and n["NodeID"] != own and n["Resources"].get("CPU")]
    if device == "cuda" and not ray.cluster_resources().get("GPU") and "RAY_ADDRESS" not in os.environ:
        raise InputError("the spec says device: cuda, but Ray finds no GPU")
    if not others:
        return
    folder.write(".seen", token := secrets.token_hex(8))
    look: Any = ray.remote(num_cpus=0)(folder_problem)
    asked = [
        look.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
            folder.location, ".seen", token
        )
        for node in others
    ]
    for answer in asked:
        with suppress(ray.exceptions.TaskUnschedulableError, ray.exceptions.NodeDiedError):
            if problem := ray.get(answer):
                raise SweepError(problem)


def folder_problem(location: str, name: str, expected: str = "") -> str | None:
    """On a node: what is wrong, if it can't read this file of the sweep's."""
    import ray

    folder, cause = Folder(location), ""

    def seen() -> bool:
        content = folder.read(name)
        return content is not None and content.startswith(expected.encode())

    try:
        if wait_until_visible(folder, seen) if shared_storage(folder) and folder.local else seen():
            return None
    except OSError as error:
        cause = f" ({error})"
    return (
        f"node {socket.gethostname()} ({ray.util.get_node_ip_address()}) can't see {location}{cause}: "
        "the workspace must be a folder that every node has at that path, or on s3://"
    )


@contextmanager
def _embedded(verbose: bool, runs: int) -> Iterator[None]:
    cpus, before = cores(), set(psutil.Process().children())
    with environment(EMBEDDED | {"RAY_AUTH_TOKEN": TOKEN, NICENESS: os.environ.get(NICENESS, "0")}):
        internals.forget_token()
        try:
            try:
                _start(cpus, verbose, early=2 * runs >= cpus)
            finally:
                daemons = set(psutil.Process().children()) - before
            # Ray's agents would stay for over a minute after a SIGKILL.
            with watching(families(daemon.pid for daemon in daemons)):
                yield
        finally:
            started = families(daemon.pid for daemon in daemons)
            _shut_down()
            end(started, grace=0)  # Ray leaves its agents and workers to notice by themselves, seconds later.
            internals.forget_token()


def _shut_down() -> None:
    """`ray.shutdown()`, with no garbage collection on any thread meanwhile.

    Ray lets other threads run while it destroys its native worker, and ends the process if one of them frees
    an `ObjectRef` just then. Tune leaves some in reference cycles, which any thread that allocates may
    collect.
    """
    import ray

    with ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
        gc.disable()
        stack.callback(ray.shutdown)
        _collect_garbage()


def _collect_garbage() -> None:
    """Waits out another thread's collection, during which `gc.collect()` does nothing and returns 0."""
    while True:
        cycle: list[object] = []
        cycle.append(cycle)
        del cycle  # So a collection that does run finds something.
        if gc.collect():
            return
        time.sleep(0.01)


def _start(cpus: int, verbose: bool, early: bool) -> None:
    import ray

    with internals.lean(verbose):
        try:
            ray.init(
                address="local",
                num_cpus=cpus,
                include_dashboard=False,
                object_store_memory=100 * 2**20,
                log_to_driver=verbose,
                configure_logging=False,
                _system_config={
                    "enable_worker_prestart": False,
                    "prestart_worker_first_driver": early,
                    "preload_python_modules": ["trustlab.sweep.worker.preload"],
                    "idle_worker_killing_time_threshold_ms": 60_000,
                },
            )
        except Exception as error:
            problem = f"Ray did not start; on a very busy machine, try again. It said: {error}"
            raise SweepError(problem) from error


@contextmanager
def environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


@contextmanager
def _logs_to_file() -> Iterator[None]:
    """Ray's own messages go beside its other logs."""
    folder = Path(os.environ.get("RAY_TMPDIR", tempfile.gettempdir()))
    handler = logging.FileHandler(folder / f"trustlab-ray-{os.getpid()}.log", delay=True)
    handler.setLevel(logging.ERROR)  # Tune warns at every sweep of features that go unused here.
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("ray", "ray.tune", "ray.train")):
            stack.callback(vars(logger).update, handlers=logger.handlers, propagate=logger.propagate)
            logger.handlers, logger.propagate = [handler], False
        stack.callback(handler.close)
        yield
