"""Kills a sweep's driver, its workers and its tracking server at seeded random moments.

    python -m benchmarks.kills --kills 30 --seed 0

Each kill waits for a random share of training. Two that fall close together catch a restart, and those that
a sweep outruns go to another. Each sweep must end with the `results.csv` of an undisturbed one, and with an
MLflow that holds every run and point once, and nothing RUNNING.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from tests.mirrored import assert_mirrored, client_for
from tests.servers import Server, kill_tree, mlflow_server, wait_for
from tests.sweeps import trained
from trustlab.store.files import Folder
from trustlab.store.run.records import Runs

SPEC = """
env: {id: trustlab/Advisor-v0}
train: {steps: %d}
seeds: 3
eval: {episodes: 20}
arms:
  adaptive: {agent.preset: adaptive}
  heuristic: {agent.preset: heuristic}
"""
RUNS = 6
TARGETS = ("driver", "worker", "server")


class Driver:
    """`trustlab run` on two cores, started again whenever it has been killed."""

    def __init__(self, spec: Path, name: str, tracking_uri: str) -> None:
        self.folder, self.log = spec.parent / "runs" / name, spec.parent / f"{name}.log"
        self.command = [sys.executable, "-m", "trustlab", "run", spec, "--set", f"name={name}"]
        self.settings = {"MLFLOW_TRACKING_URI": tracking_uri, "TRUSTLAB_CPUS": "2"}
        self.settings["TRUSTLAB_CHECKPOINT_SECONDS"] = "0.5"
        self.orphans: list[psutil.Process] = []
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            options = {
                "cwd": self.log.parent,
                "env": os.environ | self.settings,
                "stdout": log,
                "stderr": log,
            }
            self.process = subprocess.Popen(self.command, **options)

    def ended(self) -> bool:
        return self.process.poll() is not None

    def family(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.process.pid).children(recursive=True)
        return []

    def workers(self) -> list[psutil.Process]:
        found = []
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                found += [process] if " ".join(process.cmdline()).startswith("ray::PackTrial") else []
        return found

    def wait_for_steps(self, steps: float) -> None:
        """Until its runs' checkpoints come to that many."""
        runs = Runs(Folder(self.folder))

        def stored() -> int:
            return sum(record.steps for record in map(runs.record, runs.folder.names()) if record)

        wait_for(lambda: self.ended() or stored() >= steps, "progress", 900)

    def kill(self) -> None:
        """Only the driver. Its Ray is left to notice, as it would be after a real kill."""
        self.orphans += self.family()
        self.process.kill()
        self.process.wait()

    def finish(self) -> bytes:
        status = self.process.wait(timeout=1800)
        assert status == 0, self.log.read_text()[-4000:]
        return (self.folder / "results.csv").read_bytes()

    def close(self) -> None:
        if not self.ended():
            kill_tree(self.process.pid)
        for process in self.orphans:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def strike(target: str, driver: Driver, server: Server, chance: random.Random) -> bool:
    """False if the sweep ended first."""
    time.sleep(chance.uniform(0, 1))
    if target == "worker":
        found = wait_for(lambda: driver.workers() or driver.ended(), "a worker", 900)
        if found is True:
            return False
        try:
            chance.choice(found).kill()
        except psutil.NoSuchProcess:
            return strike(target, driver, server, chance)
        return True
    if target == "server":
        server.wait()
    if driver.ended():
        return False
    if target == "server":
        server.kill()
        server.start(wait=False)
    else:
        driver.kill()
        driver.start()
    return True


def disturb(folder: Path, server: Server, kills: int, seed: int, steps: int) -> Counter[str]:
    """Raises AssertionError at the first difference. Counts the kills, the sweeps and the extra commands."""
    chance, tally, spec = random.Random(seed), Counter[str](), folder / "sweep.yaml"
    spec.write_text(SPEC % steps)
    targets = [target for _ in range(kills) for target in chance.sample(TARGETS, 3)][:kills]
    expected = (trained(spec, folder / "calm").path / "results.csv").read_bytes()
    while targets:
        tally["sweeps"] += 1
        name = f"disturbed-{seed}-{tally['sweeps']}"
        driver = Driver(spec, name, server.url)
        try:
            for share in sorted(chance.random() for _ in targets):
                driver.wait_for_steps(share * RUNS * steps)
                if not strike(targets[0], driver, server, chance):
                    break
                print(f"{name}: killed the {targets[0]} after {share:.0%}", file=sys.stderr)
                tally[targets.pop(0)] += 1
            results = driver.finish()
            server.wait()
            if "is behind" in driver.log.read_text():  # It ended during an outage, and said to run it again.
                tally["run again to catch up"] += 1
                driver.start()
                results = driver.finish()
            assert results == expected, f"{name} has other results"
            assert_mirrored(client_for(server.url), folder / "runs", name)
        finally:
            driver.close()
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=200_000, help="of each of a sweep's six runs")
    arguments = parser.parse_args()
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with mlflow_server(folder, f"sqlite:///{folder}/server.db", folder / "artifacts") as server:
            tally = disturb(folder, server, arguments.kills, arguments.seed, arguments.steps)
    print(f"Same results and a clean MLflow after: {dict(tally)}")


if __name__ == "__main__":
    main()
