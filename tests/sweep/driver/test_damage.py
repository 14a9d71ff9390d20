"""Every kind of stored file, cut short, emptied, deleted and altered, as by a broken copy or disk."""

import json
import os
import re
import shutil
import sqlite3
import threading
import warnings
from contextlib import closing

import pytest

import trustlab
from tests.sweeps import ADVISOR
from trustlab import cli
from trustlab.spec.load import load
from trustlab.store import files
from trustlab.store.files import Folder
from trustlab.store.run.records import Runs
from trustlab.store.sweep import Sweep
from trustlab.sweep.driver import loop
from trustlab.sweep.worker.pack import train_here

pytestmark = pytest.mark.slow

WRITER = """
import os, pathlib
def train(settings, seed):
    print("a line that is worth keeping")
    pathlib.Path(os.environ["TRUSTLAB_RUN_DIR"], "weights.txt").write_text(f"the weights of seed {seed}")
    for step in range(3):
        yield {"return": seed + step * settings["x"]}
"""
SPECS = {
    "function": {"agent": {"function": "damaged_writer:train", "x": 1}, "seeds": 2},
    "policy": {
        "env": {"id": "damaged_world:make"},
        "agent": {"rollout": 32, "minibatch": 32, "epochs": 1, "eval_episodes": 1},
        "train": {"steps": 64},
        "seeds": 2,
    },
    "study": {
        "agent": {"function": "damaged_writer:train", "x": 1},
        "seeds": 2,
        "search": {"budget": 3, "test_seeds": 2, "finalists": 1, "agent.x": {"low": 1, "high": 9}},
    },
}
WAYS = {
    "cut": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "emptied": lambda path: path.write_bytes(b""),
    "deleted": lambda path: path.unlink(),
}


def alter(path):
    """Its last digit before the middle, or else a byte there. Its size and its time of writing stay."""
    content, before = bytearray(path.read_bytes()), path.stat()
    middle = len(content) // 2
    content[next((i for i in range(middle, 15, -1) if content[i] in b"12345678"), middle)] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


# The sweep, a file of each kind, and the runs that losing it costs.
KINDS = [
    ("function", "sweep.json", 0),
    ("function", "results.csv", 0),
    ("function", "report.html", 0),
    ("function", "report.json", 0),
    ("function", "figures/*.csv", 0),
    ("function", "tables/*.tex", 0),
    ("function", "sources/*", 0),
    ("function", "runs/*/record.json", 0),
    ("function", "runs/*/curves.json", 0),
    ("function", "runs/*/checkpoint.npz", 1),
    ("function", "runs/*/files/weights.txt", 1),
    ("function", "runs/*/files/.reports.jsonl", 1),
    ("policy", "runs/*/MLmodel", 0),
    ("policy", "runs/*/code/*.py", 0),
    ("study", "study.json", 0),
    ("study", "proposals.json", 0),
    ("study", "winner.yaml", 0),
]


class Project:
    """Runs the real driver, but trains in this process."""

    def __init__(self, folder, monkeypatch, capfd):
        self.folder, self.workspace, self.trained = folder, folder / "runs", 0
        self.monkeypatch, self.capfd = monkeypatch, capfd
        monkeypatch.chdir(folder)
        monkeypatch.setattr(loop, "_train", self._train)

    def _train(self, sweep, capacity, waves, failed, stored, verbose):
        for jobs in waves:
            self.trained += sum(job.effort > 0 for job in jobs)
            failed |= train_here(sweep, jobs)

    def command(self, *arguments):
        """Its exit status, and all that it said."""
        self.monkeypatch.setattr("sys.argv", ["trustlab", *arguments])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as exit:
            warnings.simplefilter("always")
            cli.main()
        return exit.value.code or 0, "".join(self.capfd.readouterr()) if self.capfd else ""

    def first(self, name, pattern):
        return min((self.workspace / name).glob(pattern))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    (folder / "damaged_writer.py").write_text(WRITER)
    (folder / "damaged_world.py").write_text("import gymnasium\nmake = lambda: gymnasium.make('CartPole-v1')")
    with pytest.MonkeyPatch.context() as monkeypatch:
        project = Project(folder, monkeypatch, None)
        for name, spec in SPECS.items():
            (folder / f"{name}.yaml").write_text(json.dumps(spec))
        for name in SPECS:
            assert project.command("run", f"{name}.yaml")[0] == 0
    shutil.copytree(folder / "runs", folder / "whole")
    return folder


@pytest.fixture
def project(original, monkeypatch, capfd):
    shutil.rmtree(original / "runs")
    shutil.copytree(original / "whole", original / "runs")
    return Project(original, monkeypatch, capfd)


def whole(project, path):
    return project.folder / "whole" / path.relative_to(project.workspace)


@pytest.mark.parametrize(
    ("name", "pattern", "cost", "way"),
    [
        (*kind, way)
        for kind in KINDS
        for way in (*WAYS, "altered")
        if not ("files/" in kind[1] and way == "deleted")
    ],
)
def test_status_names_a_damaged_file_and_run_makes_it_whole(project, name, pattern, cost, way):
    path, results = project.first(name, pattern), project.workspace / name / "results.csv"
    WAYS.get(way, alter)(path)
    remains = path.read_bytes() if path.exists() else None
    said = project.command("status", name)[1]
    assert str(path) in said and "again" in said and "finished" not in said
    status, said = project.command("run", f"{name}.yaml")
    assert (status, project.trained) == (0, cost) and f"{path} is " in said
    assert results.read_bytes() == whole(project, results).read_bytes()
    if path.name not in ("record.json", "checkpoint.npz", "report.html", "report.json"):  # These hold times.
        assert path.read_bytes() == whole(project, path).read_bytes()
    elif path.name == "record.json":
        mended, before = (json.loads(each.read_text()) for each in (path, whole(project, path)))
        assert all(mended[key] == before[key] for key in ("seed", "settings", "steps", "tests", "reads"))
    else:
        assert path.stat().st_size > 0.9 * whole(project, path).stat().st_size
    if remains is not None:
        assert (
            project.workspace / name / "damaged/1" / path.relative_to(results.parent)
        ).read_bytes() == remains
    assert "finished" in project.command("status", name)[1]


def test_a_file_deleted_from_a_finished_run_is_said_once_and_its_scores_stand(project):
    (path := project.first("function", "runs/*/files/weights.txt")).unlink()
    assert "finished" in project.command("status", "function")[1]
    assert f"{path} is missing: that run's scores stand" in project.command("run", "function.yaml")[1]
    assert str(path) not in project.command("run", "function.yaml")[1] and not project.trained
    results = project.workspace / "function/results.csv"
    assert results.read_bytes() == whole(project, results).read_bytes()


def test_an_altered_score_is_never_used_even_without_an_inventory(project):
    project.first("function", ".inventory.json").unlink()
    path = project.first("function", "runs/*/record.json")
    text, changed = re.subn(r'("clean": \{"return": )\d', r"\g<1>9", path.read_text())
    path.write_text(text)
    with pytest.warns(UserWarning, match=f"{path} is damaged"):
        assert changed and trustlab.load("function", project.workspace).results.value.max() < 9
    assert all(str(path) in project.command(each, "function")[1] for each in ("status", "compare", "report"))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("file", "cost"), [("record.json", 0), ("curves.json", 0), ("checkpoint.npz", 1)])
def test_a_run_is_mended_without_an_inventory_too(project, file, cost, way):
    WAYS[way](project.first("function", ".inventory.json"))
    WAYS[way](path := project.first("function", f"runs/*/{file}"))
    status, said = project.command("run", "function.yaml")
    assert (status, project.trained) == (0, cost) and f"{path} is " in said
    runs, run = Runs(Folder(project.workspace / "function")), path.parent.name
    assert runs.record(run).steps == runs.snapshot(run).steps and runs.stored_curves(run)["return"]


@pytest.mark.parametrize("way", WAYS)
def test_a_damaged_log_is_named_once_and_says_so_itself_but_costs_no_training(project, way):
    WAYS[way](path := project.first("function", "runs/*/log.txt"))
    assert str(path) in project.command("logs", "function")[1]
    assert f"{path} is " in project.command("run", "function.yaml")[1] and not project.trained
    assert "was lost" in path.read_text() and str(path) not in project.command("run", "function.yaml")[1]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("file", "table"), [("mlflow.db", "runs"), ("optuna.db", "trials")])
def test_a_damaged_database_is_set_aside_and_filled_again(project, file, table, way):
    WAYS[way](path := project.workspace / file)
    remains = path.read_bytes() if way == "cut" else None
    status, said = project.command("run", "study.yaml")
    assert status == 0 and f"{path} is " in said and "behind" not in said and not project.trained
    with closing(sqlite3.connect(path)) as database:
        assert database.execute(f"SELECT count(*) FROM {table}").fetchone()[0] >= 3
    assert [aside.read_bytes() for aside in project.workspace.glob(f"{file}.damaged-*")] == [remains] * bool(
        remains
    )


@pytest.mark.parametrize("way", WAYS)
def test_a_report_never_draws_a_curve_from_the_other_seeds_alone(project, way):
    WAYS[way](path := project.first("function", "runs/*/curves.json"))
    assert str(path) in project.command("report", "function")[1]
    for figure in (project.workspace / "function/figures").glob("*.csv"):
        assert figure.read_bytes() == whole(project, figure).read_bytes()
    assert str(path) in project.command("compare", "function")[1]


@pytest.mark.parametrize("way", WAYS)
def test_export_names_a_damaged_checkpoint(project, way):
    project.first("policy", ".inventory.json").unlink()
    run = Sweep.open(project.workspace, "policy").arms[0].runs[0]
    WAYS[way](path := project.first("policy", f"runs/{run.id}/checkpoint.npz"))
    status, said = project.command("export", "policy", "exported")
    assert status == 1 and f"{path} is " in said and "run the sweep again" in said


@pytest.mark.parametrize("last", ["trustlab.store.sweep.Sweep.results_text", "trustlab.report.build.build"])
def test_a_sweep_that_was_killed_before_its_outputs_is_not_finished(project, monkeypatch, last):
    def kill(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(last, kill)
        assert project.command("run", "function.yaml", "--set", "seeds=3")[0] == 130
    assert "stopped" in project.command("status", "function")[1]


def test_a_run_on_s3_is_mended(project, s3_workspace, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.workspace}/elsewhere.db")
    monkeypatch.setattr(loop.mirror.background.Link, "steps", lambda *_, **__: ())
    run = "run", "function.yaml", "--workspace", s3_workspace
    assert project.command(*run)[0] == 0
    runs = Folder(s3_workspace) / "function/runs"
    runs.write(name := f"{runs.names()[0]}/files/weights.txt", "the")
    assert f"{runs}/{name} is cut short" in project.command(*run)[1] and project.trained == 3
    assert runs.read(name).startswith(b"the weights")
    assert Folder(s3_workspace).read(f"function/damaged/1/runs/{name}") == b"the"


def stale_reads(project, monkeypatch, count):
    """Once a wave has ended, the driver's next reads of a record find none."""
    real, train, left = Runs.record, project._train, [0]

    def record(runs, run, quiet=False):
        left[0] -= threading.current_thread() is threading.main_thread()
        return None if left[0] >= 0 else real(runs, run, quiet)

    def one_wave(sweep, capacity, waves, *rest):
        train(sweep, capacity, [next(waves)], *rest)
        left[0] = count
        assert list(waves) == []

    monkeypatch.setattr(Runs, "record", record)
    monkeypatch.setattr(loop, "_train", one_wave)
    return loop.run_sweep(load(ADVISOR | {"agent": "random"}), Folder(project.workspace))


@pytest.mark.parametrize("count", [1, 7])
def test_the_driver_catches_up_with_a_stale_folder_and_trains_nothing_twice(project, monkeypatch, count):
    sweep = stale_reads(project, monkeypatch, count)
    assert sweep.counts["done"] == 3 and len((sweep.path / "results.csv").read_text().splitlines()) == 76


def test_a_folder_that_stays_stale_is_named(project, monkeypatch):
    monkeypatch.setattr(files, "VISIBILITY_TIMEOUT", 0.3)
    with pytest.raises(loop.SweepError, match=r"small/runs/\w+ does not show what a worker stored"):
        stale_reads(project, monkeypatch, 10**9)
