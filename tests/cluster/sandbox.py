"""Runs a test's body as on a machine of its own: nothing leaves its network, and no process outlasts it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.servers import require

ROOT = Path(__file__).parents[2]
UNSHARE = ["unshare", "--net", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
BOOT = 'ip link set lo up; mount -t tmpfs memory /dev/shm; "$@"; exit'


def in_sandbox(body, folder):
    """`body` is a module's function, which is called in `folder`. If it fails, the logs there are shown."""
    able = os.geteuid() == 0 and shutil.which("ip") and not subprocess.run([*UNSHARE, "true"]).returncode
    require(able, "root and iproute2")
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    variables = {
        "HOME": str(folder),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin",
        "PYTHONPATH": str(ROOT),
        "PYTHONUNBUFFERED": "1",
        "RAY_TMPDIR": "/dev/shm",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    call = f"from tests.cluster.{Path(body.__code__.co_filename).stem} import {body.__name__} as go; go()"
    with (folder / "body.log").open("w") as log:
        command = [*UNSHARE, "bash", "-ec", BOOT, "boot", sys.executable, "-c", call]
        ended = subprocess.run(command, cwd=folder, env=os.environ | variables, stdout=log, stderr=log)
    logs = (f"--- {path.name}\n{path.read_text()[-3000:]}" for path in sorted(folder.glob("*.log")))
    assert ended.returncode == 0, "\n".join(logs)
