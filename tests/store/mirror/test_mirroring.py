"""The mirror on made-up records, against the workspace's own database and a server on PostgreSQL."""

import math
import shutil
import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.mirrored import assert_mirrored, client_for, history, runs_by_name
from tests.servers import PASSWORD, wait_for
from trustlab.errors import InputError
from trustlab.plugin.state import Snapshot
from trustlab.spec.load import load
from trustlab.store.files import Folder
from trustlab.store.mirror import address, background, check, database, delete, mirroring, names
from trustlab.store.runs import Record
from trustlab.sweep.prepare import prepare
from trustlab.sweep.processes import free_port

MIRROR = """
import sys
from trustlab.store.files import Folder
from trustlab.store.mirror import mirroring
with mirroring(Folder(sys.argv[1]), sys.argv[2], print) as mirror:
    mirror.changed()
print("mlflow" in sys.modules)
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

    def train(self, steps=30, seeds=None, metrics=None, **fields):
        for arm in self.sweep.arms:
            for run in [run for run in arm.runs if seeds is None or run.seed in seeds]:
                record = Record(
                    run.seed, arm.settings.model_dump(mode="json"), 1e9, 1e9 + steps, steps, **fields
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


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(background, "PAUSE", 0.05)
    monkeypatch.setattr(background, "NOTICE", 600)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


@pytest.fixture
def own(tmp_path):
    return Bench(tmp_path / "runs", tmp_path / "runs")


@pytest.fixture
def served(tmp_path, tracking_server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_server.url)
    return Bench(tmp_path / "runs", tracking_server.url)


@pytest.fixture(params=["own", "served"])
def bench(request):
    return request.getfixturevalue(request.param)


def ids(runs):
    return {name: run.info.run_id for name, run in runs.items()}


def test_arm_has_mean_and_t_interval_and_seed_has_settings_and_checkpoint(bench, tmp_path):
    bench.ask(grid={"agent.lr": [0.001]})
    bench.train(provenance={"torch": "2", "git_commit": "abc", "git_dirty": "true"}, host="node1")
    runs = bench.check()
    arm, seed = runs["a lr=0.001"], runs["a lr=0.001 · seed 2"]
    half = 4.302652729749462 / math.sqrt(3)  # Student's t at two degrees, and a deviation of 1.
    final = [arm.data.metrics[key] for key in ("return low", "return", "return high", "seeds done")]
    assert final == pytest.approx([1 - half, 1, 1 + half, 3])
    assert dict(history(bench.client, arm, "curve/reward high"))[20] == pytest.approx(21 + half)
    assert seed.data.params.items() >= {"agent.lr": "0.001", "seed": "2", "train.steps": "30"}.items()
    provenance = {"version.torch": "2", "mlflow.source.git.commit": "abc", "host": "node1"}
    assert seed.data.tags.items() >= provenance.items()
    assert seed.data.metrics["curve/reward"] == 32
    fetched = Path(bench.client.download_artifacts(seed.info.run_id, "checkpoint.npz", str(tmp_path)))
    assert fetched.read_bytes() == bench.sweep.runs.folder.read(f"{seed.data.tags['run']}/checkpoint.npz")


def test_curves_stream_into_one_run_and_the_arm_waits_for_all_seeds(bench):
    bench.train(10)
    with mirroring(bench.workspace, bench.name, pytest.fail) as mirror:
        bench.train(20)
        mirror.changed(run.id for run in bench.sweep.arms[0].runs)
        wait_for(lambda: isinstance(bench.store, str) or has_tables(bench.store), "the database")
        found = wait_for(lambda: bench.client.get_experiment_by_name(bench.name), "the experiment")
        live = "metrics.`curve/reward` = 22 and attributes.status = 'RUNNING'"
        [streamed] = wait_for(lambda: bench.client.search_runs([found.experiment_id], live), "a live point")
        bench.train(seeds=[0, 1])
    stopped = runs_by_name(bench.client, bench.name)
    assert [stopped[name].info.status for name in ("a", "a · seed 1", "a · seed 2")] == [
        "KILLED",
        "FINISHED",
        "KILLED",
    ]
    assert stopped["a"].data.metrics == {}
    bench.train(attempts=2, host="another")
    runs = bench.check()
    assert ids(runs) == ids(stopped)
    assert runs["a · seed 2"].info.run_id == streamed.info.run_id
    assert runs["a · seed 2"].data.tags.items() >= {"attempt": "2", "host": "another"}.items()


def has_tables(workspace):
    with closing(sqlite3.connect(workspace / "mlflow.db")) as connection:
        return connection.execute("SELECT 1 FROM sqlite_master").fetchall()


def test_more_seeds_replace_the_parent_and_keep_the_children(bench):
    bench.train()
    before = ids(bench.check())
    bench.ask(seeds=5)
    bench.train(seeds=[3, 4])
    runs = bench.check()
    assert runs["a"].data.metrics["return"] == 2
    assert {name for name in before if ids(runs)[name] != before[name]} == {"a"}


def test_changed_spec_and_retrained_run_leave_nothing_stale(bench):
    bench.train()
    bench.check()
    bench.train(seeds=[0], metrics={"clean": {"return": 9.0}})
    assert bench.check()["a"].data.metrics["return"] == 4
    bench.ask(arms={"b": {"agent.lr": 0.5}, "same as b": {"agent.lr": 0.5}}, seeds=1)
    bench.train()
    runs = bench.check()
    assert runs["b · seed 0"].data.tags["run"] == runs["same as b · seed 0"].data.tags["run"]
    assert "return low" not in runs["b"].data.metrics


def test_failed_diverged_and_infinite_runs_are_counted_and_never_rank_best(bench):
    bench.ask(seeds=5)
    bench.train()
    bench.train(seeds=[2], metrics={"clean": {"return": math.inf}})
    bench.train(seeds=[3], diverged=True)
    bench.train(seeds=[4], error=f"OSError: postgresql://me:{PASSWORD}@db/x")
    runs = bench.mirror()
    counts = {"seeds done": 3, "seeds diverged": 1, "seeds failed": 1, "return n": 2, "return": 0.5}
    assert runs["a"].data.metrics.items() >= counts.items()
    assert [runs[f"a · seed {seed}"].info.status for seed in (3, 4)] == ["FAILED", "FAILED"]
    assert runs["a · seed 4"].data.tags["notes"] == "OSError: postgresql://db/x"
    experiment = [runs["a"].info.experiment_id]
    best = bench.client.search_runs(experiment, "tags.level = 'seed'", order_by=["metrics.return DESC"])[0]
    assert best.info.run_name == "a · seed 1"


def test_odd_names_stay_distinct_and_long_settings_are_kept(bench, tmp_path):
    odd = [
        "acc@r=0.2",
        "acc#r=0.2",
        "acc_r:0.2",
        "acc_r=0.2",
        "a/../b",
        "..",
        "",
        "x" * 400,
        "x" * 401,
        "return low",
    ]
    bench.ask(
        env={"id": "CartPole-v1", "text (long)": "é" * 10_000}, arms={"'; -- <b>" + "n" * 300: {}}, seeds=1
    )
    bench.train(
        metrics={"r=0.8,attack=1": {name: float(i) for i, name in enumerate(odd)}, "curve": {"reward": -1}}
    )
    [seed] = [run for run in bench.mirror().values() if run.data.tags["level"] == "seed"]
    assert [seed.data.metrics[names.metric_key(name, "r=0.8,attack=1")] for name in odd] == list(
        range(len(odd))
    )
    assert len(history(bench.client, seed, "curve/reward")) == 3
    assert "whole in record.json" in seed.data.params[names.key("env.text (long)")]
    record = Path(bench.client.download_artifacts(seed.info.run_id, "record.json", str(tmp_path)))
    assert "\\u00e9" * 10_000 in record.read_text()


def test_advisor_runs_have_the_mean_over_reliabilities_and_the_slope(own):
    own.train(
        metrics={"r=0.2": {"composite": 0.5}, "r=0.8": {"composite": 0.75}, "r=0.8,random": {"composite": 0}}
    )
    metrics = own.mirror()["a · seed 0"].data.metrics
    assert metrics.items() >= {"composite": 0.625, "slope": 0.25, "r:0.8/random/composite": 0}.items()


def test_report_and_figures_are_artifacts_of_the_sweep(bench):
    bench.train()
    bench.sweep.folder.write("report.html", "<p>")
    bench.sweep.folder.write("figures/curves.png", "picture")
    report = bench.mirror()["report"].info.run_id
    assert "report.html" in [file.path for file in bench.client.list_artifacts(report)]
    assert [file.path for file in bench.client.list_artifacts(report, "figures")] == ["figures/curves.png"]


def test_mirrored_sweep_changes_nothing_and_does_not_import_mlflow(bench):
    bench.train()
    before = bench.check()
    assert bench.in_new_process().communicate()[0] == "False\n"
    assert [run.to_dictionary() for run in bench.check().values()] == [
        r.to_dictionary() for r in before.values()
    ]


def test_deleted_experiment_is_made_anew(bench):
    bench.train()
    first = bench.check()["a"].info.experiment_id
    bench.client.delete_experiment(first)
    bench.sweep.folder.write("results.csv", "a server is only asked once something has changed")
    assert bench.check()["a"].info.experiment_id != first


def test_another_store_gets_everything(own, tracking_server, monkeypatch):
    own.train()
    own.check()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_server.url)
    own.store = tracking_server.url
    own.check()


def test_database_named_by_its_url_keeps_artifacts_in_the_sweeps_folder(own, tmp_path, monkeypatch):
    database.connect(tmp_path).close()
    own.store = f"sqlite:///{tmp_path}/mlflow.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", own.store)
    own.train()
    seed = own.check()["a · seed 0"].info.run_id
    assert (own.sweep.path / "mlflow" / seed / "artifacts/checkpoint.npz").exists()
    assert not (own.workspace.local / "mlflow.db").exists()


def test_sweeps_of_one_name_from_two_workspaces_share_a_server_unmixed(served, tmp_path):
    served.train()
    before = ids(served.check())
    other = Bench(tmp_path / "other", served.store, served.name)
    other.ask(arms={"theirs": {}})
    other.train()
    assert ids(other.mirror()) == before
    [theirs] = served.client.search_experiments(filter_string=f"name LIKE '{served.name} (%'")
    assert "theirs" in runs_by_name(served.client, theirs.name)


def test_copied_workspace_serves_its_own_artifacts(own, tmp_path):
    own.train()
    before = ids(own.check())
    moved = shutil.move(own.store, tmp_path / "moved é #1")
    copy = Bench(moved, moved, own.name)
    runs = copy.check()
    assert ids(runs) == before
    assert "checkpoint.npz" in [file.path for file in copy.client.list_artifacts(before["a · seed 0"])]


def test_garbage_collection_of_deleted_runs_spares_the_folder(own):
    from mlflow.cli import gc

    own.train()
    for run in own.check().values():
        own.client.delete_run(run.info.run_id)
    store = f"sqlite:///{own.store}/mlflow.db"
    gc.main(["--backend-store-uri", store, "--tracking-uri", store], standalone_mode=False)
    assert own.sweep.runs.snapshot(own.sweep.arms[0].runs[0].id).steps == 30
    own.check()


@pytest.mark.slow
def test_sweeps_that_open_a_new_database_together_all_get_in(tmp_path):
    benches = [Bench(tmp_path, tmp_path) for _ in range(3)]
    for bench in benches:
        bench.train()
    assert [process.communicate()[0] for process in [b.in_new_process() for b in benches]] == ["False\n"] * 3
    for bench in benches:
        assert_mirrored(bench.client, tmp_path, bench.name)


def test_write_cut_off_at_any_request_is_completed_without_duplicates(served, monkeypatch):
    """The answer to the nth request is lost, after the server has acted on it."""
    from mlflow.utils import rest_utils

    send, left = rest_utils._get_http_response_with_retries, [0]

    def lossy(*arguments, **options):
        response = send(*arguments, **options)
        left[0] -= 1
        if left[0] == 0:
            raise ConnectionError("lost")
        return response

    monkeypatch.setattr(rest_utils, "_get_http_response_with_retries", lossy)
    for cut in (2, 4, 5, 8, 9, 11, 14):
        served.name, warnings = uuid.uuid4().hex, []
        served.ask(seeds=1)
        served.train()
        left[0] = cut
        with mirroring(served.workspace, served.name, warnings.append):
            pass
        assert left[0] <= 0
        assert_mirrored(served.client, served.workspace.location, served.name)


def test_one_dropped_connection_is_made_good_in_silence(own, monkeypatch):
    steps, faults = background.Link.steps, [ConnectionResetError()]

    def dropped_once(*arguments, **keywords):
        if faults:
            raise faults.pop()
        return steps(*arguments, **keywords)

    monkeypatch.setattr(background.Link, "steps", dropped_once)
    own.train()
    own.check()
    assert not faults


def test_unreachable_server_costs_two_warnings_without_its_password(own, monkeypatch):
    monkeypatch.setattr(background, "PATIENCE", 0.3)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:{PASSWORD}@127.0.0.1:{free_port()}")
    own.train()
    warnings = []
    with mirroring(own.workspace, own.name, warnings.append):
        time.sleep(0.3)
    assert ["keep trying" in warnings[0], "is behind" in warnings[1], len(warnings)] == [True, True, 2]
    assert PASSWORD not in "".join(warnings)


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_no_run_stays_running_after_an_interrupt_or_an_exception(own, error):
    own.train(10)
    own.mirror()
    with pytest.raises(error), mirroring(own.workspace, own.name, pytest.fail):
        wait_for(lambda: len(own.client.search_runs(["1"], "attributes.status = 'RUNNING'")) == 4, "resuming")
        raise error
    assert len(runs_by_name(own.client, own.name)) == 5


def test_sqlite_is_refused_on_s3_and_nfs_unless_a_server_is_named(tmp_path, monkeypatch):
    mount = type("Mount", (), {"mountpoint": str(tmp_path.resolve()), "fstype": "nfs4"})
    monkeypatch.setattr(address.psutil, "disk_partitions", lambda all: [mount])
    for workspace, kind in ((Folder("s3://bucket/runs"), "S3"), (Folder(tmp_path / "runs"), "NFS")):
        monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
        with pytest.raises(InputError, match=f"is on {kind}.*MLFLOW_TRACKING_URI"):
            check(workspace)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:5000")
        check(workspace)


@pytest.mark.parametrize("uri", ["file:///tmp/mlruns", "./mlruns", "localhost:5000"])
def test_store_that_mlflow_would_refuse_is_refused_at_once(uri, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(InputError, match="URL of a server or a database"):
        check(Folder(tmp_path))


def test_catching_up_goes_on_for_as_long_as_the_store_takes_something(own, monkeypatch):
    write, used = database.DatabaseExperiment.write, []

    def one_a_connection(experiment, *arguments):
        if experiment in used:
            time.sleep(0.2)
            raise ConnectionError("dropped")
        used.append(experiment)
        return write(experiment, *arguments)

    monkeypatch.setattr(background, "PATIENCE", 0.1)
    monkeypatch.setattr(database.DatabaseExperiment, "write", one_a_connection)
    own.train()
    monkeypatch.setattr(background.Mirroring, "_follow", lambda *_: None)
    with mirroring(own.workspace, own.name, (said := []).append):
        pass
    assert not [line for line in said if "behind" in line]
    assert_mirrored(own.client, own.workspace.location, own.name)


def test_a_schema_that_is_not_known_is_written_by_mlflows_client_alone(own, monkeypatch):
    monkeypatch.setattr(database, "KNOWN_SCHEMAS", ())
    own.train()
    own.check()
    with closing(sqlite3.connect(own.store / "mlflow.db")) as opened:
        assert not opened.execute("SELECT name FROM sqlite_master WHERE name LIKE 'trustlab%'").fetchall()


def test_the_installed_mlflow_has_a_known_schema(tmp_path):
    assert database.is_known(tmp_path)


def test_deleting_a_sweeps_experiment_frees_its_name_and_spares_the_folder(bench):
    bench.train()
    bench.check()
    delete(bench.workspace, bench.name)
    assert bench.name not in [each.name for each in bench.client.search_experiments()]
    bench.sweep.folder.remove(".mirror.json")
    bench.check()
