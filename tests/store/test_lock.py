import json
import os
import socket
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.servers import wait_for
from tests.sweeps import finish, start
from trustlab.errors import InputError
from trustlab.store.control import lock
from trustlab.store.control.lock import DRIVER_FILE, lock_holder, lock_sweep
from trustlab.store.files import Folder

HOLD = """
import sys
from trustlab.store.control.lock import lock_sweep
from trustlab.store.files import Folder
with lock_sweep(Folder(sys.argv[1]), "demo"):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return Folder(tmp_path if request.param == "disk" else request.getfixturevalue("s3_workspace")) / "demo"


def test_second_driver_is_refused_by_name_until_the_first_dies(folder):
    command = [sys.executable, "-c", HOLD, folder.location]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        assert first.stdout.readline() == b"held\n"
        assert lock_holder(folder).pid == first.pid
        named = f'"demo" .* process {first.pid} on {socket.gethostname()}'
        with pytest.raises(InputError, match=named), lock_sweep(folder, "demo"):
            pass
        first.kill()
    assert lock_holder(folder) is None
    with lock_sweep(folder, "demo"):
        assert lock_holder(folder).pid == os.getpid()
    assert lock_holder(folder) is None


def test_lock_is_released_by_an_exception(folder):
    with pytest.raises(ZeroDivisionError), lock_sweep(folder, "demo"):
        raise ZeroDivisionError
    assert lock_holder(folder) is None


def test_copy_of_a_locked_folder_is_free(tmp_path):
    original, copy = Folder(tmp_path / "a"), Folder(tmp_path / "b")
    with lock_sweep(original, "demo"):
        copy.write(DRIVER_FILE, original.read(DRIVER_FILE))
        assert lock_holder(copy) is None


def test_lease_from_another_machine_blocks_only_while_it_is_renewed(s3_workspace, monkeypatch):
    monkeypatch.setattr(lock, "LEASE", 1.5)
    monkeypatch.setattr(lock, "RENEWAL", 0.3)
    folder, dead = Folder(s3_workspace), threading.Event()

    def renew():
        behind = time.time() - 10  # Its clock is wrong by more than a lease.
        folder.write(
            DRIVER_FILE,
            json.dumps({"host": "far", "pid": 7, "since": 0, "machine": "far", "renewed": behind}),
        )

    def keep_renewing():
        while not dead.wait(0.2):
            renew()

    renew()
    other = threading.Thread(target=keep_renewing, daemon=True)
    other.start()
    with pytest.raises(InputError, match="process 7 on far"), lock_sweep(folder, "demo"):
        pass
    dead.set()
    other.join()
    with lock_sweep(folder, "demo"):
        assert lock_holder(folder).pid == os.getpid()


def far_away(monkeypatch):
    """Each lock is then another machine's."""
    monkeypatch.setattr(lock, "_machine", lambda: uuid.uuid4().hex)


def test_of_drivers_that_all_saw_a_free_lease_one_wins(s3_workspace, monkeypatch):
    far_away(monkeypatch)
    folder, looked, tried = Folder(s3_workspace), threading.Barrier(6), threading.Barrier(6)
    wait = lock._Lease._wait_for_expiry
    monkeypatch.setattr(lock._Lease, "_wait_for_expiry", lambda lease: (wait(lease), looked.wait(60))[0])

    def wins(_):
        try:
            with lock_sweep(folder, "demo"):
                return tried.wait(60) >= 0
        except InputError:
            return tried.wait(60) < 0

    with ThreadPoolExecutor(6) as pool:
        for _ in ("no lease yet", "a released one"):
            assert sum(pool.map(wins, range(6))) == 1


def test_a_driver_that_has_lost_its_lease_writes_nothing_more(s3_workspace, monkeypatch):
    monkeypatch.setattr(lock, "LEASE", 0)
    monkeypatch.setattr(lock, "RENEWAL", 3600)
    folder = Folder(s3_workspace)
    usurper = json.dumps({"host": "far", "pid": 7, "since": 0, "machine": "far", "renewed": 0})
    with lock_sweep(folder, "demo"):
        folder.write("results.csv", "out of touch, but nobody came")
        folder.write(DRIVER_FILE, usurper)
        with pytest.raises(lock.LostLock, match="taken over by process 7 on far"):
            (folder / "runs").write("record.json", "too late")
    assert folder.read(DRIVER_FILE) == usurper.encode() and folder.read("runs/record.json") is None


def test_a_lease_is_never_seen_free_while_it_is_renewed(s3_workspace, monkeypatch):
    monkeypatch.setattr(lock, "RENEWAL", 0.001)
    folder = Folder(s3_workspace)
    with lock_sweep(folder, "demo"):
        assert all(lock_holder(folder) for _ in range(100))


@pytest.mark.slow
def test_a_sweep_that_is_taken_over_stops_and_leaves_the_results_to_the_winner(s3_workspace, tmp_path):
    endless = (
        "import time\ndef train(settings, seed):\n    while not time.sleep(0.1):\n        yield {'return': 1}"
    )
    (tmp_path / "endless.py").write_text(endless)
    (tmp_path / "demo.yaml").write_text("agent: {function: 'endless:train'}\nseeds: 1")
    store = {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db", "TRUSTLAB_CHECKPOINT_SECONDS": "3600"}
    loser = start("run", "demo.yaml", "--workspace", s3_workspace, cwd=tmp_path, env=store)
    folder = Folder(s3_workspace) / "demo"
    wait_for(lambda: (folder / "runs").names() or loser.poll() is not None, "a run to begin")
    folder.write(
        DRIVER_FILE, json.dumps({"host": "far", "pid": 7, "since": 0, "machine": "far", "renewed": 0})
    )
    ended = finish(loser)
    assert ended.returncode == 1 and "taken over by process 7 on far" in ended.stderr.splitlines()[-1]
    assert folder.read("results.csv") is None and not any("checkpoint" in name for name in folder.files())
