import json
import os
import socket
import subprocess
import sys
import threading
import time

import pytest

from trustlab.errors import InputError
from trustlab.store import claim as claims
from trustlab.store.claim import CLAIM, claim, holder
from trustlab.store.files import Folder

HOLD = """
import sys
from trustlab.store.claim import claim
from trustlab.store.files import Folder
with claim(Folder(sys.argv[1]), "demo"):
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
        assert holder(folder).pid == first.pid
        named = f'"demo" .* process {first.pid} on {socket.gethostname()}'
        with pytest.raises(InputError, match=named), claim(folder, "demo"):
            pass
        first.kill()
    assert holder(folder) is None
    with claim(folder, "demo"):
        assert holder(folder).pid == os.getpid()
    assert holder(folder) is None


def test_claim_is_released_by_an_exception(folder):
    with pytest.raises(ZeroDivisionError), claim(folder, "demo"):
        raise ZeroDivisionError
    assert holder(folder) is None


def test_copy_of_a_claimed_folder_is_free(tmp_path):
    original, copy = Folder(tmp_path / "a"), Folder(tmp_path / "b")
    with claim(original, "demo"):
        copy.write(CLAIM, original.read(CLAIM))
        assert holder(copy) is None


def test_lease_from_another_machine_blocks_only_while_it_is_renewed(s3_workspace, monkeypatch):
    monkeypatch.setattr(claims, "LEASE", 1.5)
    monkeypatch.setattr(claims, "RENEWAL", 0.3)
    folder, dead = Folder(s3_workspace), threading.Event()

    def renew():
        behind = time.time() - 10  # Its clock is wrong by more than a lease.
        folder.write(
            CLAIM, json.dumps({"host": "far", "pid": 7, "since": 0, "machine": "far", "renewed": behind})
        )

    def keep_renewing():
        while not dead.wait(0.2):
            renew()

    renew()
    other = threading.Thread(target=keep_renewing, daemon=True)
    other.start()
    with pytest.raises(InputError, match="process 7 on far"), claim(folder, "demo"):
        pass
    dead.set()
    other.join()
    with claim(folder, "demo"):
        assert holder(folder).pid == os.getpid()
