"""A sweep from a head without CPUs, under Ray's own autoscaler on its fake multi-node provider."""

import json
import os
import secrets
import subprocess
from collections import Counter
from pathlib import Path

import psutil
import pytest

from tests.cluster.sandbox import in_sandbox
from tests.servers import kill_tree, wait_for
from trustlab.store.sweep import Sweep

pytestmark = pytest.mark.slow

SEEDS = 8
CLUSTER = {
    "cluster_name": "tests",
    "max_workers": 2,
    "idle_timeout_minutes": 0.05,
    "provider": {
        "type": "fake_multinode",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {
            "resources": {"CPU": 1, "object_store_memory": 10**8},
            "node_config": {},
            "max_workers": 2,
        },
    },
    **{key: {} for key in ("auth", "docker", "file_mounts")},
    **{f"{key}_commands": [] for key in ("worker_setup", "worker_start_ray", "initialization")},
    "cluster_synced_files": [],
    "file_mounts_sync_continuously": False,
}
HELD = """
import os, pathlib, time, ray

def train(settings, seed):
    here = pathlib.Path(settings["folder"])
    (here / "on" / f"{seed} {ray.get_runtime_context().get_node_id()}").touch()
    while (here / "hold" / str(seed)).exists():
        time.sleep(0.1)
        yield {"return": 0}
    return {"return": seed}
"""


def grow_lose_a_node_and_shrink():
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32), RAY_FAKE_CLUSTER="1")
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", AUTOSCALER_UPDATE_INTERVAL_S="1")
    os.environ.update(RAY_enable_autoscaler_v2="0", RAY_health_check_period_ms="1000")
    import ray

    head = ["ray", "start", "--head", "--num-cpus=0", "--include-dashboard=false"]
    head += ["--object-store-memory=100000000", "--autoscaling-config=cluster.json"]
    assert any(subprocess.run(head).returncode == 0 for _ in range(3))  # A busy machine may be too slow.
    os.environ["RAY_ADDRESS"] = "127.0.0.1:6379"
    sweep = subprocess.Popen(["trustlab", "run", "held.yaml"])
    ray.init(log_to_driver=False)

    def nodes():
        assert sweep.poll() is None
        return {node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")}

    def hosts(seed="*"):
        return {path.name.split()[1] for path in Path("on").glob(f"{seed} *")} & nodes()

    def workers():
        groups = Counter(group["state"] for group in ray.util.placement_group_table().values())
        return groups["CREATED"], groups["PENDING"]

    wait_for(lambda: len(hosts()) == 2, "both nodes to train")
    wait_for(lambda: workers() == (2, SEEDS - 2), "a worker to be asked for for each run")

    [lost] = hosts(0)
    drain = ["ray", "drain-node", "--node-id", lost, "--reason", "DRAIN_NODE_REASON_PREEMPTION"]
    subprocess.run([*drain, "--reason-message", "spot", "--deadline-remaining-seconds", "1"], check=True)
    for process in psutil.process_iter(["cmdline"]):  # The sandbox shows only its own.
        if f"--node_id={lost}" in (process.info["cmdline"] or ()):
            kill_tree(process.pid)
    for seed in range(1, SEEDS):
        Path("hold", str(seed)).unlink()
    wait_for(lambda: hosts(0) - {lost}, "the lost node's run to go on elsewhere")
    wait_for(lambda: workers() == (1, 0) and nodes() == hosts(0), "all but the last run's node to go")
    Path("hold/0").unlink()
    assert sweep.wait(600) == 0


@pytest.mark.long
def test_a_sweep_asks_for_all_that_it_can_use_survives_a_drained_node_and_lets_go_at_its_tail(tmp_path):
    (tmp_path / "cluster.json").write_text(json.dumps(CLUSTER))
    (tmp_path / "held.py").write_text(HELD)
    (tmp_path / "held.yaml").write_text(
        f"agent: {{function: 'held:train', folder: {tmp_path}}}\nseeds: {SEEDS}"
    )
    for name in ("on", "hold"):
        (tmp_path / name).mkdir()
    for seed in range(SEEDS):
        (tmp_path / "hold" / str(seed)).touch()
    in_sandbox(grow_lose_a_node_and_shrink, tmp_path)
    assert "Trial " not in (tmp_path / "body.log").read_text()
    sweep = Sweep.open(tmp_path / "runs", "held")
    assert list(sweep.results.value) == list(range(SEEDS))
    assert [sweep.record(run).attempts for run in sweep.arms[0].runs] == [2] + [1] * (SEEDS - 1)
