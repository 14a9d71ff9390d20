"""A machine with a route out, in a network namespace."""

import json
import os
import shutil
import subprocess

from tests.servers import require

# Both ends of the link are in the namespace, so whatever is sent on it is counted and goes nowhere.
SCRIPT = """set -e; sysctl -qw net.ipv6.conf.default.disable_ipv6=1; ip link set lo up
    ip link add out type veth peer name sink; ip addr add 192.0.2.2/24 dev out
    ip link set sink up; ip link set out up; ip route add default via 192.0.2.1
    "$@" >&2; ip -json -stats link show out"""


def packets_sent(command, folder, variables=None):
    """By a command in that folder, which is also its home, without our settings against telemetry."""
    require(os.geteuid() == 0 and shutil.which("ip"), "root and iproute2, to make a network namespace")
    stock = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("RAY_", "MLFLOW_", "DO_NOT"))
    }
    shown = subprocess.run(
        ["unshare", "--net", "bash", "-c", SCRIPT, "-", *command],
        cwd=folder,
        env=stock | {"HOME": str(folder)} | (variables or {}),
        capture_output=True,
        text=True,
    )
    assert shown.returncode == 0, shown.stderr
    return json.loads(shown.stdout)[0]["stats64"]["tx"]["packets"]
