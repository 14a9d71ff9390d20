"""A sweep with made-up records, to be mirrored."""

import subprocess
import sys
import uuid

import numpy as np

from tests.mirrored import assert_mirrored, client_for, runs_by_name
from trustlab.plugin.state import Snapshot
from trustlab.spec.load import load
from trustlab.store.files import Folder
from trustlab.store.mirror import mirroring
from trustlab.store.run.records import Record
from trustlab.sweep.planning.prepare import prepare

MIRROR = """
import sys
from trustlab.store.files import Folder
from trustlab.store.mirror import background, mirroring
background.NOTICE, started = 600, []
sys.addaudithook(lambda event, arguments: event == "subprocess.Popen" and started.append(arguments))
with mirroring(Folder(sys.argv[1]), sys.argv[2], print) as mirror:
    mirror.changed()
print("mlflow" in sys.modules, sum("mirror.client" in str(each[1]) for each in started))
"""


class Bench:
    """A sweep whose runs are stored by hand: seed s scores s, and its curve is s + step."""

    def __init__(self, workspace, store, name=None):
        self.workspace, self.store, self.name = Folder(workspace), store, name or uuid.uuid4().hex
        self.ask()

    def ask(self, **keys):
        spec = {"name": self.name, "env": {"id": "CartPole-v1"}, "train": {"steps": 30}, "seeds": 3}
        self.sweep = prepare(load(spec | {"update": "torch", "arms": {"a": {}}} | keys), self.workspace)
        self.sweep.update()

    def train(self, steps=30, seeds=None, metrics=None, started=1e9, **fields):
        for arm in self.sweep.arms:
            for run in [run for run in arm.runs if seeds is None or run.seed in seeds]:
                record = Record(
                    run.seed, arm.settings.model_dump(mode="json"), started, started + steps, steps, **fields
                )
                if steps == 30 and not fields.keys() & {"error", "diverged"}:
                    record.tests[arm.result_key] = metrics or {"clean": {"return": float(run.seed)}}
                curves = {"reward": [(step, run.seed + step) for step in range(10, steps + 1, 10)]}
                self.sweep.runs.save(run.id, record, Snapshot(steps, {"weights": np.ones(2)}, curves))

    def mirror(self):
        warnings = []
        with mirroring(self.workspace, self.name, warnings.append):
            pass
        assert warnings == []
        return runs_by_name(self.client, self.name)

    def check(self):
        self.mirror()
        return assert_mirrored(self.client, self.workspace.location, self.name)

    def in_new_process(self):
        command = [sys.executable, "-c", MIRROR, self.workspace.location, self.name]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    @property
    def client(self):
        return client_for(self.store)


def ids(runs):
    return {name: run.info.run_id for name, run in runs.items()}


def collect_garbage(workspace):
    """`mlflow gc`, as its manual has it."""
    import mlflow.cli

    store = f"sqlite:///{workspace}/mlflow.db"
    try:
        mlflow.cli.gc.main(["--backend-store-uri", store, "--tracking-uri", store], standalone_mode=False)
    finally:
        mlflow.set_tracking_uri(None)
