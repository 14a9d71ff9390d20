"""What it costs to open a finished sweep, in this checkout and in another.

    python -m benchmarks.opening CHECKOUT [--runs 10000]

Each checkout stores the same sweep itself, by training one run of a function and storing it under every
seed. Each time is the CPU time of a new process, with its imports, and the checkouts take turns.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.timing import ROOT, race, spread, table

FUNCTION = """
import os, pathlib
def train(settings, seed):
    print("training")
    pathlib.Path(os.environ["TRUSTLAB_RUN_DIR"], "weights.bin").write_bytes(bytes(10_000))
    for step in range(20):
        yield {"return": step * settings["x"], "loss": 1 / (step + 1)}
"""
STORE = """
import dataclasses, random, shutil
from trustlab.spec.load import load
from trustlab.store.userfiles import sources
from trustlab.store.files import Folder
from trustlab.sweep.worker.pack import train_here
from trustlab.sweep.planning.jobs import missing
from trustlab.sweep.planning.prepare import prepare

sweep = prepare(spec := load("sweep.yaml"), Folder("runs"))
sources.keep(sweep.folder, spec.files)
sweep.update()
assert not train_here(sweep, [job for job in missing(sweep) if job.run.seed == 0])
for first, *others in (arm.runs for arm in sweep.arms):
    record = sweep.record(first)
    for run in others:
        shutil.copytree(sweep.path / "runs" / first.id, sweep.path / "runs" / run.id)
        tests = {key: {"clean": {"return": random.Random(run.seed).random()}} for key in record.tests}
        sweep.runs.save(run.id, dataclasses.replace(record, seed=run.seed, tests=tests))
sweep.forget()
sweep.write_results()
sweep.take_inventory(run.id for arm in sweep.arms for run in arm.runs)
assert not missing(sweep) and not sweep.damage()
"""
WAYS = {
    "`trustlab.load(...).results`": ["-c", "import trustlab; trustlab.load('sweep', 'runs').results"],
    "`compare`": ["-m", "trustlab", "compare", "sweep"],
}


def cpu_seconds(checkout: Path, folder: Path, arguments: list[str]) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    variables = os.environ | {"PYTHONPATH": str(checkout), "PYTHONPYCACHEPREFIX": str(folder.parent / "pyc")}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=variables, check=True, stdout=subprocess.DEVNULL
    )
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path, help="of the version to compare with")
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    if not (given.checkout / "trustlab/__init__.py").exists():
        parser.error(f"{given.checkout} is no checkout of trustlab")
    checkouts, rows = {"other": given.checkout.resolve(), "this": ROOT.resolve()}, []
    with tempfile.TemporaryDirectory() as scratch:
        for name, checkout in checkouts.items():
            (folder := Path(scratch, name)).mkdir()
            (folder / "own.py").write_text(FUNCTION)
            spec = f"agent: {{function: 'own:train'}}\ngrid: {{agent.x: [1, 2]}}\nseeds: {given.runs // 2}\n"
            (folder / "sweep.yaml").write_text(spec)
            cpu_seconds(checkout, folder, ["-c", STORE])
        for way, arguments in WAYS.items():
            both = {
                name: partial(cpu_seconds, at, Path(scratch, name), arguments)
                for name, at in checkouts.items()
            }
            other, this = race(both, given.repeats).values()
            rows.append([way, spread(other, " s"), spread(this, " s"), spread(this / other)])
    table([f"{given.runs:,} runs", "The other checkout", "This one", "Ratio"], rows)


if __name__ == "__main__":
    main()
