"""The mirror on made-up records, against the workspace's own database and a server on PostgreSQL."""

import json
import math
import sqlite3
import subprocess
import sys
import threading
import time
import uuid
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from cluster.local import free_port
from tests.mirrored import assert_mirrored, history, runs_by_name
from tests.report.made_up import driven
from tests.servers import PASSWORD, wait_for
from tests.store.mirror.bench import Bench, ids
from trustlab.errors import InputError
from trustlab.store.files import Folder
from trustlab.store.mirror import address, background, check, client, delete, mirroring, names


def test_arm_has_mean_and_t_interval_and_seed_has_settings_and_checkpoint(bench, tmp_path):
    bench.ask(grid={"agent.lr": [0.001]})
    bench.train(provenance={"torch": "2", "git_commit": "abc", "git_dirty": "true"}, host="node1")
    runs = bench.check()
    arm, seed = runs["a lr=0.001"], runs["a lr=0.001 · seed 2"]
    half = 4.302652729749462 / math.sqrt(3) * 4 / 3  # Student's t at two degrees, widened by 1 / n.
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


def test_changed_spec_and_retrained_run_leave_nothing_stale(bench):
    bench.train()
    bench.check()
    bench.train(seeds=[0], metrics={"clean": {"return": 9.0}}, started=2e9)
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
    assert runs["a · seed 4"].data.tags["notes"] == "OSError: postgresql://me:***@db/x"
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
        "eval_seed*.csv::return",
        "tensorboard/#2::loss",
        "printed std::return",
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


def test_results_stand_at_the_steps_that_a_script_counted(own):
    own.train(reported_steps=500)
    own.train(seeds=[1], reported_steps=700)
    runs = own.check()
    found = [history(own.client, runs[name], "return") for name in ("a · seed 0", "a · seed 1", "a")]
    assert found == [[(500, 0)], [(700, 1)], [(700, 1)]]


def test_no_secret_of_a_spec_or_an_error_reaches_mlflow_or_optuna(own):
    keys = [f"sk-{uuid.uuid4().hex}" for _ in range(4)]
    env = {"id": "CartPole-v1", "api_key": keys[0], "feed": f"https://me:{keys[1]}@example.org"}
    own.ask(env=env, grid={"env.hf_token": keys[2:]}, seeds=1)
    own.train(error=f"PermissionError: {keys[0]} is refused")
    seeds = [run.data for run in own.mirror().values() if run.data.tags["level"] == "seed"]
    assert [seed.tags["notes"] for seed in seeds] == ["PermissionError: *** is refused"] * 2
    search = {"env.hf_token": keys[2:], "agent.lr": [1e-3], "finalists": 1, "test_seeds": 2}
    driven(own.store, {"env": env, "search": search, "seeds": 2})
    stored = b"".join((own.store / name).read_bytes() for name in ("mlflow.db", "optuna.db"))
    assert b"env.hf_token" in (own.store / "optuna.db").read_bytes()
    assert [key for key in keys if key.encode() in stored] == []


def test_report_and_figures_are_artifacts_of_the_sweep(bench):
    bench.ask(seeds=1)
    bench.train()
    bench.sweep.folder.write("report.html", "<p>")
    bench.sweep.folder.write("figures/curves.png", "picture")
    report = bench.mirror()["report"].info.run_id
    assert "report.html" in [file.path for file in bench.client.list_artifacts(report)]
    assert [file.path for file in bench.client.list_artifacts(report, "figures")] == ["figures/curves.png"]


def test_mirrored_sweep_changes_nothing_and_does_not_import_mlflow(bench):
    bench.ask(seeds=1)
    bench.train()
    before = bench.check()
    assert bench.in_new_process().communicate()[0] == "False 0\n"
    assert [run.to_dictionary() for run in bench.check().values()] == [
        r.to_dictionary() for r in before.values()
    ]


def test_the_mirrors_thread_never_leaves_ipython_half_imported(served):
    """Matplotlib, which draws the report meanwhile, uses the module as soon as `sys.modules` has it."""
    program = """
import sys, threading
from trustlab.store.files import Folder
from trustlab.store.mirror import background, mirroring
class Witness:
    def find_spec(name, *_):
        if name in ("mlflow", "IPython"):
            threads.setdefault(name, threading.current_thread().name)
background.NOTICE, threads = 600, {}
sys.meta_path.insert(0, Witness)
with mirroring(Folder(sys.argv[1]), sys.argv[2], print):
    pass
print(threads["mlflow"], threads["IPython"])
"""
    command = [sys.executable, "-c", program, served.workspace.location, served.name]
    assert subprocess.check_output(command, text=True) == "mirror MainThread\n"


def test_deleted_experiment_is_made_anew(bench):
    bench.ask(seeds=1)
    bench.train()
    first = bench.check()["a"].info.experiment_id
    bench.client.delete_experiment(first)
    bench.sweep.folder.write("results.csv", "a server is only asked once something has changed")
    assert bench.check()["a"].info.experiment_id != first


def test_a_database_that_is_deleted_under_a_living_process_is_filled_again(own):
    own.train()
    own.check()
    (own.store / "mlflow.db").unlink()
    with mirroring(own.workspace, own.name, pytest.fail):
        pass
    with closing(sqlite3.connect(own.store / "mlflow.db")) as database:
        assert database.execute("SELECT count(*) FROM runs").fetchall() == [(5,)]


def test_another_store_gets_everything(own, tracking_server, monkeypatch):
    own.ask(seeds=1)
    own.train()
    own.check()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_server.url)
    own.store = tracking_server.url
    own.check()


def test_sweeps_of_one_name_from_two_workspaces_share_a_server_unmixed(served, tmp_path):
    served.ask(seeds=1)
    served.train()
    before = ids(served.check())
    other = Bench(tmp_path / "other", served.store, served.name)
    other.ask(arms={"theirs": {}}, seeds=1)
    other.train()
    assert ids(other.mirror()) == before
    [theirs] = served.client.search_experiments(filter_string=f"name LIKE '{served.name} (%'")
    assert "theirs" in runs_by_name(served.client, theirs.name)


@pytest.mark.slow
def test_sweeps_that_open_a_new_database_together_all_get_in(tmp_path):
    benches = [Bench(tmp_path, tmp_path) for _ in range(2)]
    for bench in benches:
        bench.ask(seeds=1)
        bench.train()
    said = [process.communicate()[0] for process in [bench.in_new_process() for bench in benches]]
    assert said == ["False 1\n"] * 2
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
    own.ask(seeds=1)
    steps, faults = background.Connection.steps, [ConnectionResetError()]

    def dropped_once(*arguments, **keywords):
        if faults:
            raise faults.pop()
        return steps(*arguments, **keywords)

    monkeypatch.setattr(background.Connection, "steps", dropped_once)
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


def mounted(monkeypatch, folder, kind, device="server:/x"):
    mounts = [SimpleNamespace(mountpoint="/", fstype="ext4", device="/dev/sda")]
    mounts.append(SimpleNamespace(mountpoint=str(folder.resolve()), fstype=kind, device=device))
    monkeypatch.setattr(address.psutil, "disk_partitions", lambda all: mounts)


@pytest.mark.parametrize(
    "kind",
    [
        "nfs4",
        "cifs",
        "lustre",
        "gpfs",
        "beegfs",
        "ceph",
        "fuse.ceph-fuse",
        "fuse.glusterfs",
        "wekafs",
        "panfs",
    ],
)
def test_sqlite_is_refused_on_a_network_file_system_unless_a_server_is_named(kind, tmp_path, monkeypatch):
    mounted(monkeypatch, tmp_path, kind)
    with pytest.raises(InputError, match=f"is on {kind.removeprefix('fuse.').upper()}.*MLFLOW_TRACKING_URI"):
        check(Folder(tmp_path / "runs"))
    check(Folder(tmp_path.parent / "beside"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:5000")
    check(Folder(tmp_path / "runs"))


def test_sqlite_is_refused_on_s3_even_when_that_is_mounted(tmp_path, monkeypatch):
    mounted(monkeypatch, tmp_path, "fuse", "mountpoint-s3")
    for workspace in ("s3://bucket/runs", tmp_path):
        with pytest.raises(InputError, match=r"is on \S*S3"):
            check(Folder(workspace))


@pytest.mark.parametrize("kind", ["xfs", "zfs", "apfs", "overlay", "tmpfs", "fuse.fuse-overlayfs"])
def test_a_local_file_system_is_accepted(kind, tmp_path, monkeypatch):
    mounted(monkeypatch, tmp_path, kind)
    assert address.shared_storage(Folder(tmp_path)) is None


def test_the_sqlite_that_mlflow_would_refuse_is_refused_before_training(tmp_path, monkeypatch):
    from mlflow.exceptions import MlflowException
    from mlflow.store.db.utils import _check_sqlite_version

    def installed(*version):
        monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
        monkeypatch.setattr(sqlite3, "sqlite_version", ".".join(map(str, version)))

    major, minor = address.LEAST_SQLITE
    installed(major, minor, 0)
    _check_sqlite_version("sqlite:///mlflow.db")
    check(Folder(tmp_path))
    installed(major, minor - 1, 9)
    with pytest.raises(MlflowException):
        _check_sqlite_version("sqlite:///mlflow.db")
    with pytest.raises(InputError, match=r"needs SQLite 3\.31.*has 3\.30\.9"):
        check(Folder(tmp_path))


@pytest.mark.slow
def test_on_databricks_the_experiment_is_a_path_in_the_users_home(own, monkeypatch):
    """Against a stand-in on loopback, with the real clients of both MLflow and Databricks."""
    made = []

    class Databricks(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, answer = 404, {"error_code": "RESOURCE_DOES_NOT_EXIST", "message": "none"}
            if self.path.endswith("/Me"):
                status, answer = 200, {"userName": "ada@example.org"}
            elif self.path.endswith("experiments/search"):
                status, answer = 200, {}
            elif self.path.endswith("experiments/create"):
                made.append(json.loads(body)["name"])
                status, answer = 200, {"experiment_id": "7"}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def do_POST(self):
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Databricks) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("DATABRICKS_HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("DATABRICKS_TOKEN", PASSWORD)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
        try:
            assert background.Connection(own.workspace, own.name).experiment().id() == "7"
        finally:
            server.shutdown()
    assert made == [f"/Users/ada@example.org/{own.name}"]


def test_a_long_catching_up_shows_its_progress(own, monkeypatch):
    monkeypatch.setattr(background, "NOTICE", 0)
    monkeypatch.setattr(background, "LOG_SECONDS", 0.001)
    own.ask(seeds=6)
    own.train()
    with mirroring(own.workspace, own.name, (said := []).append):
        pass
    assert said[0].startswith("The results are stored") and "MLflow has 3 of 6 runs." in said


@pytest.mark.parametrize("uri", ["file:///tmp/mlruns", "./mlruns", "localhost:5000"])
def test_store_that_mlflow_would_refuse_is_refused_at_once(uri, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(InputError, match="URL of a server or a database"):
        check(Folder(tmp_path))


def test_catching_up_goes_on_for_as_long_as_the_store_takes_something(own, monkeypatch):
    own.ask(seeds=1)
    write, used = client.Experiment.write, []

    def one_a_connection(experiment, *arguments):
        if experiment in used:
            time.sleep(0.2)
            raise ConnectionError("dropped")
        used.append(experiment)
        return write(experiment, *arguments)

    monkeypatch.setattr(background, "PATIENCE", 0.1)
    monkeypatch.setattr(client.Experiment, "write", one_a_connection)
    own.train()
    monkeypatch.setattr(background.Mirroring, "_follow", lambda *_: None)
    with mirroring(own.workspace, own.name, (said := []).append):
        pass
    assert not [line for line in said if "behind" in line]
    assert_mirrored(own.client, own.workspace.location, own.name)


@pytest.mark.slow
def test_deleting_a_sweeps_experiment_frees_its_name_and_spares_the_folder_and_mlflows_bin(bench):
    bench.ask(seeds=1)
    bench.train()
    bench.check()
    theirs = bench.client.create_run("0").info.run_id
    bench.client.delete_run(theirs)
    delete(bench.workspace, bench.name)
    assert bench.name not in [each.name for each in bench.client.search_experiments(view_type=3)]
    assert isinstance(bench.store, str) or len(bench.client.search_experiments(view_type=3)) == 1
    assert bench.client.get_run(theirs).info.lifecycle_stage == "deleted"
    bench.sweep.folder.remove(".mirror.json")
    bench.check()
