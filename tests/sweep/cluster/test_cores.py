"""A sweep keeps to the cores, the GPUs and the priority that it was given."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.servers import require
from tests.trainers.command.scripts import write
from trustlab.errors import InputError
from trustlab.sweep.cluster import resources


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Lays out control groups as the kernel shows them, for a process that may run on 16 cores."""

    def lay_out(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.delenv("TRUSTLAB_CPUS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
    monkeypatch.setattr(resources, "GROUPS", tmp_path)
    monkeypatch.setattr(resources, "MEMBERSHIP", tmp_path / "membership")
    return lay_out


def version_1(quota):
    return {"cpu,cpuacct/cpu.cfs_quota_us": quota, "cpu,cpuacct/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/lab/job:7", {"lab/cpu.max": "400000 100000", "lab/job:7/cpu.max": "800000 100000"}, 4),
        ("0::/lab/job", {"lab/other/cpu.max": "100000 100000"}, 16),
        ("5:memory:/docker/a\n4:cpu,cpuacct:/docker/a", version_1(300000), 3),
        ("4:cpu,cpuacct:/", version_1(-1), 16),
    ],
)
def test_the_tightest_of_affinity_and_quotas_counts(machine, membership, files, expected):
    machine(membership, files)
    assert resources.cores() == expected


def test_the_variable_overrides_them_and_must_be_a_number_of_cores(machine, monkeypatch):
    assert resources.cores() == 16
    monkeypatch.setenv("TRUSTLAB_CPUS", "40")
    assert resources.cores() == 40
    for wrong in ("0", "-2", "1.5", "all", "²"):
        monkeypatch.setenv("TRUSTLAB_CPUS", wrong)
        with pytest.raises(InputError, match=f'TRUSTLAB_CPUS .* not "{wrong}"'):
            resources.cores()


CONFINED = """
import ray, trustlab
from trustlab.sweep.cluster.connection import connected
start = ray.init
ray.init = lambda **keys: start(**keys | {"num_gpus": 2})  # Ray only counts them.
with connected(verbose=False):
    values = trustlab.run("script.yaml").results.set_index("metric").value
    print(ray.cluster_resources()["CPU"], values["return"], values["gpus"])
"""
REPORTING = """
import os
print(f"return={os.nice(0)} gpus={len([*map(int, os.environ['CUDA_VISIBLE_DEVICES'].split(','))])}")
"""


@pytest.mark.slow
def test_a_script_keeps_to_the_commands_cores_and_priority_and_half_a_gpu_shows_it_one(tmp_path):
    require(shutil.which("taskset") and len(os.sched_getaffinity(0)) > 1, "taskset and two cores")
    write(tmp_path, REPORTING, seeds=1, resources={"gpus": 0.5})
    confined = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0))), "nice", "-n", "1"]
    stock = {k: v for k, v in os.environ.items() if k not in ("RAY_worker_niceness", "TRUSTLAB_CPUS")}
    done = subprocess.run(
        [*confined, sys.executable, "-c", CONFINED], cwd=tmp_path, env=stock, capture_output=True, text=True
    )
    assert done.stdout.split() == ["1.0", f"{min(os.nice(0) + 1, 19)}.0", "1.0"], done.stderr
