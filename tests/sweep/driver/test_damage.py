"""Every kind of stored file, cut short, emptied, deleted and altered, as by a broken copy or disk."""

import json
import os
import re
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest

import trustlab
from tests.sweep.project import Project
from tests.sweeps import ADVISOR
from trustlab.spec.load import load
from trustlab.store import files
from trustlab.store.files import Folder
from trustlab.store.mirror.connection import Connection
from trustlab.store.run import checkpoint
from trustlab.store.run.records import Runs
from trustlab.store.sweep import Sweep
from trustlab.sweep.driver import loop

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
    "function": {"agent": {"function": "damaged_writer:train", "x": 1}, "seeds": 3},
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


# The sweep, files that are damaged together, and the runs that this costs. No two are of the same run.
KINDS = {
    "manifest": ("function", ["sweep.json"], 0),
    "outputs": ("function", ["results.csv", "report.html", "figures/*.csv", "tables/*.tex", "sources/*"], 0),
    "records": ("function", ["runs/*/record.json", "runs/*/curves.json", "report.json"], 0),
    "states": (
        "function",
        ["runs/*/checkpoint.npz", "runs/*/files/weights.txt", "runs/*/files/.reports.jsonl"],
        3,
    ),
    "model": ("policy", ["runs/*/MLmodel", "runs/*/code/*.py"], 0),
    "study": ("study", ["study.json"], 0),
    "proposals": ("study", ["proposals.json"], 0),
    "winner": ("study", ["winner.yaml"], 0),
}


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


def one_each(project, name, patterns):
    """A file for each pattern, and each of another run."""
    found = (sorted((project.workspace / name).glob(pattern)) for pattern in patterns)
    return [paths[place if patterns[place].startswith("runs/") else 0] for place, paths in enumerate(found)]


@pytest.mark.parametrize("way", [*WAYS, "altered"])
@pytest.mark.parametrize("kind", KINDS)
def test_status_names_damaged_files_and_run_makes_them_whole(project, kind, way):
    name, patterns, cost = KINDS[kind]
    if (kind, way) == ("states", "deleted"):  # A run's own files may be deleted: see the next test.
        patterns, cost = patterns[:1], 1
    paths, results = one_each(project, name, patterns), project.workspace / name / "results.csv"
    for path in paths:
        WAYS.get(way, alter)(path)
    remains = {path: path.read_bytes() for path in paths if path.exists()}
    said = project.command("status", name)[1]
    assert all(str(path) in said for path in paths) and "again" in said and "finished" not in said
    status, said = project.command("run", f"{name}.yaml")
    assert (status, project.trained) == (0, cost) and all(f"{path} is " in said for path in paths)
    assert results.read_bytes() == whole(project, results).read_bytes()
    for path in paths:
        if path.name == "record.json":
            now, before = (json.loads(each.read_text()) for each in (path, whole(project, path)))
            assert all(now[key] == before[key] for key in ("seed", "settings", "steps", "tests", "reads"))
        elif path.name == "checkpoint.npz":  # It also lists the files that its process had read.
            now, before = (checkpoint.decode(each.read_bytes(), "") for each in (path, whole(project, path)))
            assert (now.steps, now.curves) == (before.steps, before.curves)
        elif path.name in ("report.html", "report.json"):  # These hold times.
            assert path.stat().st_size > 0.9 * whole(project, path).stat().st_size
        else:
            assert path.read_bytes() == whole(project, path).read_bytes()
    for path, content in remains.items():
        assert (results.parent / "damaged/1" / path.relative_to(results.parent)).read_bytes() == content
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
    seed = json.loads(path.read_text())["seed"]
    text, changed = re.subn(r'("clean": \{"return": )\d', r"\g<1>9", path.read_text())
    path.write_text(text)
    with pytest.warns(UserWarning, match=f"{path} is damaged"):
        results = trustlab.load("function", project.workspace).results
    assert changed and results[["seed", "value"]].values.tolist() == [
        [s, s + 2] for s in range(3) if s != seed
    ]
    assert all(str(path) in project.command(each, "function")[1] for each in ("status", "compare", "report"))


@pytest.mark.parametrize("way", WAYS)
def test_runs_are_repaired_without_an_inventory_too(project, way):
    paths = one_each(
        project, "function", ["runs/*/record.json", "runs/*/curves.json", "runs/*/checkpoint.npz"]
    )
    for path in (project.first("function", ".inventory.json"), *paths):
        WAYS[way](path)
    status, said = project.command("run", "function.yaml")
    assert (status, project.trained) == (0, 1) and all(f"{path} is " in said for path in paths)
    sweep = Sweep.open(project.workspace, "function")
    assert sweep.scores(sweep.arms[0]) == {0: 2, 1: 3, 2: 4}
    for run in sweep.arms[0].runs:
        assert sweep.record(run).steps == sweep.runs.snapshot(run.id).steps
        assert sweep.runs.stored_curves(run.id) == {"return": [(n + 1, run.seed + n) for n in range(3)]}


def test_a_damaged_log_is_named_once_and_says_so_itself_but_costs_no_training(project):
    paths = one_each(project, "function", ["runs/*/log.txt"] * len(WAYS))
    for path, damage in zip(paths, WAYS.values(), strict=True):
        damage(path)
    shown = project.command("logs", "function")[1]
    first, second = (project.command("run", "function.yaml")[1] for _ in range(2))
    for path in paths:
        assert str(path) in shown and f"{path} is " in first and str(path) not in second
        assert "was lost" in path.read_text()
    assert not project.trained


@pytest.mark.parametrize("way", WAYS)
def test_damaged_databases_are_set_aside_and_filled_again(project, way):
    tables = {project.workspace / "mlflow.db": "runs", project.workspace / "optuna.db": "trials"}
    for path in tables:
        WAYS[way](path)
    remains = {path: [path.read_bytes()] if way == "cut" else [] for path in tables}
    status, said = project.command("run", "study.yaml")
    assert status == 0 and "behind" not in said and not project.trained
    for path, table in tables.items():
        with closing(sqlite3.connect(path)) as database:
            assert (
                f"{path} is " in said and database.execute(f"SELECT count(*) FROM {table}").fetchone()[0] >= 3
            )
        assert [aside.read_bytes() for aside in path.parent.glob(f"{path.name}.damaged-*")] == remains[path]


def test_a_report_never_draws_a_curve_from_the_other_seeds_alone(project):
    paths = one_each(project, "function", ["runs/*/curves.json"] * 2)
    WAYS["cut"](paths[0])
    WAYS["deleted"](paths[1])
    for command in ("report", "compare"):
        said = project.command(command, "function")[1]
        assert all(str(path) in said for path in paths)
    drawn, expected = (
        {path.name: path.read_bytes() for path in (workspace / "function/figures").glob("*.csv")}
        for workspace in (project.workspace, project.folder / "whole")
    )
    assert expected and drawn == expected


@pytest.mark.parametrize("way", WAYS)
def test_export_names_a_damaged_checkpoint(project, way):
    project.first("policy", ".inventory.json").unlink()
    run = Sweep.open(project.workspace, "policy").arms[0].runs[0]
    WAYS[way](path := project.first("policy", f"runs/{run.id}/checkpoint.npz"))
    status, said = project.command("export", "policy", "exported")
    assert status == 1 and f"{path} is " in said and "run the sweep again" in said


@pytest.mark.parametrize("last", ["trustlab.store.sweep.Sweep.results_text", "trustlab.report.build.build"])
def test_a_sweep_that_was_killed_before_its_outputs_is_not_finished(project, monkeypatch, tmp_path, last):
    def kill(*_):
        raise KeyboardInterrupt

    # The mirror may still be writing after an interrupt, so no later test has this workspace.
    monkeypatch.setenv("TRUSTLAB_WORKSPACE", str(shutil.copytree(project.workspace, tmp_path / "runs")))
    with monkeypatch.context() as patch:
        patch.setattr(last, kill)
        assert project.command("run", "function.yaml", "--set", "seeds=4")[0] == 130
    assert "stopped" in project.command("status", "function")[1]


def test_a_run_on_s3_is_repaired(project, s3_workspace, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.workspace}/elsewhere.db")
    monkeypatch.setattr(Connection, "steps", lambda *_, **__: ())
    run = "run", "function.yaml", "--workspace", s3_workspace
    assert project.command(*run)[0] == 0
    runs = Folder(s3_workspace) / "function/runs"
    runs.write(name := f"{runs.names()[0]}/files/weights.txt", "the")
    assert f"{runs}/{name} is cut short" in project.command(*run)[1] and project.trained == 4
    assert runs.read(name).startswith(b"the weights")
    assert Folder(s3_workspace).read(f"function/damaged/1/runs/{name}") == b"the"


def stale_reads(project, monkeypatch, count):
    """Once a stage has ended, the driver's next reads of a record find none."""
    real, left = Runs.record, [0]

    def record(runs, run, quiet=False):
        left[0] -= threading.current_thread() is threading.main_thread()
        return None if left[0] >= 0 else real(runs, run, quiet)

    def one_stage(driver, capacity, stages):
        project.train(driver, [next(stages)])
        left[0] = count
        assert list(stages) == []

    monkeypatch.setattr(Runs, "record", record)
    monkeypatch.setattr(loop._Driver, "train", one_stage)
    return loop.run_sweep(load(ADVISOR | {"agent": "random"}), Folder(project.workspace))


def test_the_driver_catches_up_with_a_stale_folder_and_trains_nothing_twice(project, monkeypatch):
    sweep = stale_reads(project, monkeypatch, 7)  # All three records twice, and then only one.
    assert sweep.counts["done"] == 3 and len((sweep.path / "results.csv").read_text().splitlines()) == 76


def test_a_folder_that_stays_stale_is_named(project, monkeypatch):
    monkeypatch.setattr(files, "VISIBILITY_TIMEOUT", 0.3)
    with pytest.raises(trustlab.SweepError, match=r"small/runs/\w+ does not show what a worker stored"):
        stale_reads(project, monkeypatch, 10**9)
