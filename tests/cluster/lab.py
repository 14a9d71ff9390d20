"""Ray nodes as separate hosts: each has its own network, host name and private disk, and lacks trustlab."""

import os
import secrets
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests import servers
from trustlab.places import PACKAGE

HOSTS = ("head", "worker1", "worker2", "worker3")

# The default route leads nowhere. It lets Ray find the node's address, and nothing can leave by it.
# Ray is tried three times, as it gives up when its agent takes 15 s to start on a busy machine.
BOOT = """
echo ready; read go
hostname "$1"; ip link set lo up; ip address add "$2/24" dev eth0; ip link set eth0 up
ip route add default dev eth0
mkdir "$1"; mount -t tmpfs memory /dev/shm; mkdir /dev/shm/ray; mount --bind "$1" /dev/shm/ray
mount --bind hosts /etc/hosts; mount --bind nsswitch.conf /etc/nsswitch.conf
mount -t tmpfs disk "$3"; mount -t tmpfs nothing "$4"
shift 4; "$@" || "$@" || "$@"
"""


class Lab(ExitStack):
    """A bridge with the S3 and MLflow servers on it. The addresses are from the range kept for benchmarks."""

    def __init__(self, folder: Path):
        super().__init__()
        self.folder, self.private, self.nodes = folder, folder / "private", {}
        self.bridge, self.network = f"lab{os.getpid()}", f"198.18.{os.getpid() % 250}"
        self.address, self.token = f"http://{self.network}.2:8265", secrets.token_hex(32)
        self.private.mkdir()
        hosts = [f"{self.network}.{number + 2} {name}" for number, name in enumerate(HOSTS)]
        (folder / "hosts").write_text("\n".join(["127.0.0.1 localhost", *hosts, ""]))
        (folder / "nsswitch.conf").write_text("hosts: files\n")
        (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")

    def open(self, database):
        here = f"{self.network}.1"
        _ip("link", "add", self.bridge, "type", "bridge")
        self.callback(_ip, "link", "delete", self.bridge)
        _ip("address", "add", f"{here}/24", "dev", self.bridge)
        _ip("link", "set", self.bridge, "up")
        self.s3 = self.enter_context(servers.s3(self.folder, here))
        hosts = {"MLFLOW_SERVER_ALLOWED_HOSTS": f"{here}:*"}
        self.mlflow = servers.mlflow_server(self.folder, database, "s3://tests/mlflow", here, self.s3 | hosts)
        self.mlflow.start(wait=False)
        self.callback(self.mlflow.kill)
        self.start("head")
        self.start("worker1", "worker2")
        self.mlflow.wait()

    def start(self, *names):
        for name in names:
            self.nodes[name] = self._boot(name, f"{self.network}.{HOSTS.index(name) + 2}")
        for name in names:
            self._wait(name)

    def kill(self, name):
        if self.nodes[name].poll() is None:
            servers.kill_tree(self.nodes[name].pid)
        self.nodes[name].wait()

    def environment(self):
        """Of a user's terminal, which has the token and nothing else."""
        return os.environ | {
            "HOME": str(self.folder),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_USAGE_STATS_ENABLED": "0",
        }

    def _wait(self, name):
        log, node = self.folder / f"{name}.log", self.nodes[name]
        servers.wait_for(lambda: "Ray runtime started" in log.read_text() or node.poll(), name)
        assert node.poll() is None, log.read_text()

    def _boot(self, name, address):
        ray = ["ray", "start", "--block", "--node-ip-address", address, "--object-store-memory", "100000000"]
        ray += ["--include-log-monitor", "false"]
        environment = (
            self.environment()
            | self.s3
            | {
                "PYTHONUNBUFFERED": "1",
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
                "RAY_health_check_period_ms": "1000",
                "TRUSTLAB_CHECKPOINT_SECONDS": "1",
            }
        )
        if name == "head":  # Only it is told of MLflow.
            ray += ["--head", "--num-cpus", "0", "--dashboard-host", address, "--temp-dir", "/dev/shm/ray"]
            environment["MLFLOW_TRACKING_URI"] = self.mlflow.url
        else:
            ray += ["--address", f"{self.network}.2:6379", "--num-cpus", "1"]
        command = ["unshare", "--net", "--uts", "--mount", "bash", "-ec", BOOT, "boot", name, address]
        log = self.folder / f"{name}.log"
        with log.open("w") as output:
            node = subprocess.Popen(
                [*command, self.private, PACKAGE, *ray],
                cwd=self.folder,
                env=environment,
                stdin=subprocess.PIPE,
                start_new_session=True,
                stdout=output,
                stderr=output,
            )
        self.callback(self.kill, name)
        servers.wait_for(log.read_text, f"{name}'s namespaces")
        # With its network kept alive, a killed node refuses connections and Ray needn't wait for timeouts.
        self.callback(os.close, os.open(f"/proc/{node.pid}/ns/net", os.O_RDONLY))
        cable = f"{self.bridge}n{len(self.nodes)}"
        _ip("link", "add", cable, "type", "veth", "peer", "name", "eth0", "netns", str(node.pid))
        _ip("link", "set", cable, "master", self.bridge, "up")
        node.stdin.write(b"go\n")
        node.stdin.close()
        return node


def _ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)
