"""Ports on loopback."""

import socket

from trustlab.subprocesses import end, families  # noqa: F401  # FORWARD

HOST = "127.0.0.1"


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def free_port(wanted: int = 0) -> int:
    """That port, or with 0 any. Raises OSError if it is taken."""
    with socket.create_server((HOST, wanted)) as probe:
        return int(probe.getsockname()[1])
