"""What the driver spends on each run outside training: planning, the MLflow mirror and `results.csv`.

    python -m benchmarks.mirror --runs 2000 [--server]

The runs are made up, at the most that a real one logs: 400 curve points and 25 final metrics.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

from tests.servers import mlflow_server
from trustlab.plugin.state import Snapshot
from trustlab.spec.load import load
from trustlab.store.files import Folder
from trustlab.store.mirror import mirroring
from trustlab.store.run.records import Record
from trustlab.store.sweep import Sweep
from trustlab.sweep.planning.jobs import cut, missing
from trustlab.sweep.planning.prepare import prepare

SEEDS = 20


def make_sweep(workspace: Folder, name: str, runs: int) -> Sweep:
    grid = {"agent.lr": [(index + 1) * 1e-6 for index in range(runs // SEEDS)]}
    spec = {
        "env": {"id": "trustlab/Advisor-v0"},
        "agent": {"preset": "adaptive"},
        "train": {"steps": 400_000},
    }
    sweep = prepare(load(spec | {"name": name, "seeds": SEEDS, "grid": grid}), workspace)
    sweep.update()
    return sweep


def fill(sweep: Sweep) -> None:
    chance = np.random.default_rng(0)
    for arm in sweep.arms:
        for run in arm.runs:
            record = Record(
                run.seed, arm.settings.model_dump(mode="json"), time.time(), time.time(), arm.steps
            )
            metrics = ("composite", "loyalty", "deferral", "step_accuracy", "disagreement_accuracy")
            record.tests[arm.result_key] = {
                f"r=0.{r}": {m: chance.random() for m in metrics} for r in (2, 4, 5, 6, 8)
            }
            curves = {
                f"curve{c}": list(zip(range(0, 400_000, 8000), chance.random(50), strict=True))
                for c in range(8)
            }
            sweep.runs.save(run.id, record, Snapshot(arm.steps, {"state": np.zeros(30_000, "f4")}, curves))
    sweep.forget()


def mirror(sweep: Sweep) -> None:
    with mirroring(sweep.workspace, sweep.name, print):
        pass


def cpu_seconds() -> float:
    """With the processes that have ended, such as the one that writes `mlflow.db`."""
    return time.process_time() + sum(os.times()[2:4])


def measure(what: str, runs: int, work: Callable[[], object], server: int | None = None) -> None:
    def server_seconds() -> float:
        family = psutil.Process(server).children(recursive=True) if server else []
        return sum(sum(process.cpu_times()[:2]) for process in family)

    memory, served, began = psutil.Process().memory_info().rss, server_seconds(), cpu_seconds()
    work()
    spent, grown = cpu_seconds() - began, psutil.Process().memory_info().rss - memory
    elsewhere = f", and {(server_seconds() - served) / runs * 1000:.0f} ms in the server" if server else ""
    print(f"{what:<26}{spent / runs * 1000:6.2f} ms of CPU a run, memory {grown / 2**20:+.0f} MB{elsewhere}")


def report(workspace: Folder, runs: int, server: int | None) -> None:
    warm = make_sweep(workspace, "warm", SEEDS)  # Pays for the database's tables.
    fill(warm)
    mirror(warm)
    sweep = make_sweep(workspace, "measured", runs)
    measure("planning and packing", runs, lambda: cut(missing(sweep), 1000))
    fill(sweep)
    measure("mirroring", runs, lambda: mirror(sweep), server)
    measure("finding nothing to mirror", runs, lambda: mirror(sweep))
    measure("results.csv", runs, sweep.write_results)
    if not server:
        size = Path(f"{workspace}/mlflow.db").stat().st_size
        print(f"mlflow.db holds {size / (runs + SEEDS) / 1000:.0f} kB a run")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--server", action="store_true", help="mirror to a tracking server")
    arguments = parser.parse_args()
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if not arguments.server:
            report(Folder(folder), arguments.runs, None)
            return
        with mlflow_server(folder, f"sqlite:///{folder}/server.db", folder / "artifacts") as server:
            os.environ["MLFLOW_TRACKING_URI"] = server.url
            report(Folder(folder), arguments.runs, server.process.pid)


if __name__ == "__main__":
    main()
