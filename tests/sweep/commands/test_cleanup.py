"""`trustlab clean` and `trustlab delete`."""

import io
import json
import sqlite3
from contextlib import closing

import optuna
import pytest

from tests.sweep.project import Project
from tests.sweeps import ADVISOR, trained
from trustlab.cli import commands
from trustlab.errors import InputError
from trustlab.store.control.lock import lock_sweep
from trustlab.sweep.planning.jobs import missing

SMALL = ADVISOR | {"agent": {"preset": "adaptive"}, "train": {"steps": 160}, "seeds": 2}


def answering(monkeypatch, text):
    monkeypatch.setattr("sys.stdin", io.StringIO(text))


def test_clean_says_what_would_go_asks_and_removes_only_that(tmp_path, monkeypatch, capsys):
    trained(SMALL | {"grid": {"agent.lr": [0.1, 0.2]}, "seeds": 3}, tmp_path)
    sweep = trained(SMALL | {"grid": {"agent.lr": [0.1]}}, tmp_path)
    answering(monkeypatch, "n\n")
    commands.clean("small", workspace=str(tmp_path))
    said = capsys.readouterr().out
    assert "removes 4 runs" in said and "3 runs: agent.lr=0.2" in said and "1 run: other seeds" in said
    with pytest.raises(InputError, match="give --yes"):
        commands.clean("small", workspace=str(tmp_path))
    assert len(sweep.runs.folder.names()) == 6
    answering(monkeypatch, "y\n")
    commands.clean("small", workspace=str(tmp_path))
    sweep.forget()
    assert set(sweep.runs.folder.names()) == {run.id for run in sweep.arms[0].runs} and not missing(sweep)


@pytest.mark.parametrize("action", [commands.clean, commands.delete])
def test_a_sweep_that_is_running_is_refused(tmp_path, action):
    sweep = trained(SMALL, tmp_path)
    with lock_sweep(sweep.folder, sweep.name), pytest.raises(InputError, match="already being run"):
        action("small", yes=True, workspace=str(tmp_path))
    assert len(sweep.runs.folder.names()) == 2


@pytest.mark.parametrize("name", ["..", ".", "", "notes", "smal"])
def test_delete_takes_nothing_but_a_sweeps_name(tmp_path, name):
    trained(SMALL, tmp_path / "runs")
    (tmp_path / "runs/notes").mkdir()
    with pytest.raises(InputError, match="has no sweep"):
        commands.delete(name, yes=True, workspace=str(tmp_path / "runs"))


@pytest.mark.slow
def test_delete_takes_a_sweep_with_its_mirrors_and_leaves_the_others(tmp_path, monkeypatch, capfd):
    search = {"agent.lr": [1e-4, 1e-3], "finalists": 1, "test_seeds": 2}
    (tmp_path / "study.yaml").write_text(json.dumps(SMALL | {"search": search, "reuse": True}))
    project = Project(tmp_path, monkeypatch, capfd)
    for name in ("gone", "kept"):
        assert project.command("run", "study.yaml", "--set", f"name={name}")[0] == 0
    status, said = project.command("delete", "gone", "--yes")
    assert status == 0 and "with its MLflow experiment" in said, said
    assert not (tmp_path / "runs/gone").exists() and (tmp_path / "runs/kept/results.csv").exists()
    assert optuna.get_all_study_names(f"sqlite:///{tmp_path}/runs/optuna.db") == ["kept"]
    with closing(sqlite3.connect(tmp_path / "runs/mlflow.db")) as database:
        assert {name for (name,) in database.execute("select name from experiments")} - {"Default"} == {
            "kept"
        }
