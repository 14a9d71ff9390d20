"""`cluster/slurm.sh` under a real Slurm, whose two nodes each have their own network and host name."""

import math
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.cluster.sandbox import ROOT, in_sandbox
from tests.servers import require, wait_for
from tests.sweeps import trained
from trustlab.store.files import Folder
from trustlab.store.run.records import Runs

pytestmark = pytest.mark.slow

CONFIGURATION = """
ClusterName=tests
SlurmctldHost=control
SlurmUser=root
AuthInfo=socket={here}/munge.socket,cred_expire=10
StateSaveLocation={here}/state
SlurmctldPidFile={here}/control.pid
SlurmdPidFile=/dev/shm/slurmd.pid
SlurmdSpoolDir=/dev/shm/spool
SlurmdParameters=config_overrides
ProctrackType=proctrack/pgid
MpiDefault=none
MessageTimeout=60
ReturnToService=2
KillWait=2
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName=node[1-2] CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""
# The addresses are from the range kept for benchmarks. The default route leads nowhere.
NETWORK = """
printf '127.0.0.1 localhost\\n198.18.0.9 control\\n198.18.0.1 node1\\n198.18.0.2 node2\\n' >hosts
echo 'hosts: files' >nsswitch.conf
mount --bind hosts /etc/hosts; mount --bind nsswitch.conf /etc/nsswitch.conf; mount -t tmpfs run /run
hostname control; ip link add lab type bridge; ip address add 198.18.0.9/24 dev lab; ip link set lab up
for n in 1 2; do
  ip netns add node$n; ip link add cable$n type veth peer name eth0 netns node$n
  ip link set cable$n master lab up
  ip -n node$n link set lo up; ip -n node$n address add 198.18.0.$n/24 dev eth0; ip -n node$n link set eth0 up
  ip -n node$n route add default dev eth0
done
head -c 64 /dev/urandom >munge.key; chmod 600 munge.key
munged --force --socket=$PWD/munge.socket --key-file=munge.key --pid-file=$PWD/munge.pid \\
  --log-file=$PWD/munge.log --seed-file=$PWD/munge.seed
slurmctld -D >control.log 2>&1 &
for n in 1 2; do
  nsenter --net=/run/netns/node$n unshare --uts --mount sh -c \\
    'hostname $0; mount -t tmpfs memory /dev/shm; mkdir /dev/shm/spool; exec slurmd -D' \\
    node$n >node$n.log 2>&1 &
done
"""
WALK = """
import json, os, pathlib, random, time

def train(settings, seed):
    kept = pathlib.Path(os.environ["TRUSTLAB_RUN_DIR"], "walk.json")
    step, place = json.loads(kept.read_text()) if kept.exists() else (0, 0.0)
    while step < settings["steps"]:
        time.sleep(0.2 * os.path.exists(os.environ.get("HOLD", "")))
        step, place = step + 10, place + random.Random(f"{seed} {step}").random()
        yield {"steps": step, "return": place}
        if os.path.exists(os.environ.get("HOLD", "")):
            kept.write_text(json.dumps([step, place]))
"""
SPEC = "agent: {function: 'slurm_walk:train'}\ntrain: {steps: 50000}\nseeds: 4\n"


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def run_out_of_time_and_requeue():
    here = Path.cwd()
    (here / "slurm.conf").write_text(CONFIGURATION.format(here=here))
    os.environ.update(SLURM_CONF=str(here / "slurm.conf"), HOLD=str(here / "hold"))
    os.environ.update(TRUSTLAB_CHECKPOINT_SECONDS="1", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1")
    subprocess.run(["bash", "-ec", NETWORK], check=True)
    (here / "hold").touch()
    job = slurm("sbatch", "--parsable", "--output=job.log", ROOT / "cluster/slurm.sh", "walk.yaml")
    runs, began = Runs(Folder(here / "runs/walk")), time.monotonic()

    def state(field):
        time.sleep(0.5)
        return slurm("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={field}")

    def hosts():
        assert state("State") in ("PENDING", "RUNNING")
        return {record.host for record in map(runs.record, runs.folder.names()) if record and record.steps}

    wait_for(lambda: hosts() == {"node1", "node2"}, "both nodes to train", 600)
    minutes = math.ceil((time.monotonic() - began) / 60) + 1  # Slurm then finds under two minutes left.
    slurm("scontrol", "update", f"JobId={job}", f"TimeLimit={minutes}")
    wait_for(lambda: state("RestartCnt") == "1", "the job to requeue itself")
    wait_for(lambda: state("State") == "PENDING", "the job to wait again")
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=60")
    (here / "hold").unlink()
    wait_for(lambda: state("State") not in ("PENDING", "RUNNING", "COMPLETING"), "the job to end", 600)
    assert state("State") == "COMPLETED"


@pytest.mark.long
def test_a_job_that_runs_out_of_time_requeues_itself_and_ends_with_the_same_results(tmp_path):
    require(shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"), "Slurm (slurm-wlm)")
    (tmp_path / "slurm_walk.py").write_text(WALK)
    (tmp_path / "walk.yaml").write_text(SPEC)
    in_sandbox(run_out_of_time_and_requeue, tmp_path)
    assert "Stopped. What was done is stored" in (tmp_path / "job.log").read_text()
    calm, runs = trained(tmp_path / "walk.yaml", tmp_path / "calm"), Runs(Folder(tmp_path / "runs/walk"))
    assert (tmp_path / "runs/walk/results.csv").read_bytes() == (calm.path / "results.csv").read_bytes()
    assert sum(runs.record(run).attempts > 1 for run in runs.folder.names()) == 2
