"""Getting a spec's secrets to its job, although Ray keeps and shows all that a job is sent.

The job makes a key that never leaves its memory, and prints the public half. The secrets follow, encrypted
for that key, in a second job that only puts them where the first one looks.
"""

import hashlib
import json
import os
import re
import shlex
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from trustlab.errors import SweepError

AWAITED = "TRUSTLAB_AWAITS_SECRETS"
TIMEOUT = 300.0

_LINE = "Waiting for the spec's secrets, to be encrypted for "
_NONCE = bytes(12)
"""Each key encrypts one message."""
_WRITE_FILE = (
    "import os, sys, tempfile; open(os.path.join(tempfile.gettempdir(), sys.argv[1]), 'x').write(sys.argv[2])"
)


def send(client: Any, job: str, values: dict[str, str]) -> None:
    """Returns once they are delivered, or the job has ended without them."""
    while not (found := re.search(f"{_LINE}([0-9a-f]{{64}})", client.get_job_logs(job))):
        if client.get_job_status(job).is_terminal():
            return
        time.sleep(0.5)
    own = X25519PrivateKey.generate()
    sealed = _cipher(own, found[1]).encrypt(_NONCE, json.dumps(values).encode(), None)
    command = ["python", "-c", _WRITE_FILE, _file_name(found[1]), f"{_public(own)} {sealed.hex()}."]
    delivery = client.submit_job(entrypoint=shlex.join(command), submission_id=f"{job}-secrets")
    while not client.get_job_status(delivery).is_terminal():
        time.sleep(0.5)
    client.delete_job(delivery)


def receive() -> None:
    """In the job: puts them in this process's environment, where its spec's placeholders find them."""
    own, deadline = X25519PrivateKey.generate(), time.monotonic() + TIMEOUT
    file = Path(tempfile.gettempdir(), _file_name(_public(own)))
    print(f"{_LINE}{_public(own)}", flush=True)
    while time.monotonic() < deadline:
        with suppress(FileNotFoundError):
            if (text := file.read_text()).endswith("."):
                file.unlink()
                sender, sealed = text[:-1].split()
                values = _cipher(own, sender).decrypt(_NONCE, bytes.fromhex(sealed), None)
                os.environ.update(json.loads(values))
                return
        time.sleep(0.2)
    raise SweepError("the spec's secrets never came: submit it again, and let `submit` run until it returns")


def _public(key: X25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def _file_name(public_key: str) -> str:
    return f"trustlab-{public_key[:32]}"


def _cipher(own: X25519PrivateKey, other: str) -> ChaCha20Poly1305:
    shared = own.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(other)))
    return ChaCha20Poly1305(hashlib.sha256(shared).digest())
