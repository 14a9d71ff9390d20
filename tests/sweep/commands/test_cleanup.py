"""Videos and housekeeping."""

import io
import json
import sqlite3
import statistics
from contextlib import closing
from pathlib import Path

import imageio_ffmpeg
import optuna
import pytest

from tests.mirrored import client_for, runs_by_name
from tests.sweeps import ADVISOR, command, trained
from trustlab.cli import commands
from trustlab.errors import InputError
from trustlab.store.control.lock import lock_sweep
from trustlab.sweep.commands.video import record_video
from trustlab.sweep.planning.jobs import missing

POLES = {"name": "poles", "env": "CartPole-v1", "agent": {"rollout": 64}, "train": {"steps": 64}, "seeds": 5}
SMALL = ADVISOR | {"agent": {"preset": "adaptive"}, "train": {"steps": 160}, "seeds": 2}


@pytest.mark.slow
def test_a_video_is_of_the_median_seed_and_is_in_the_report_and_mlflow(tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    sweep = trained(POLES, tmp_path)
    scores = sweep.scores(sweep.arms[0])
    path, caption = record_video(sweep, None, None, 0)
    seed = int(caption.partition("seed ")[2][0])
    assert (
        scores[seed] == statistics.median(scores.values()) != max(scores.values())
        and "the median of 5" in caption
    )
    reader = imageio_ffmpeg.read_frames(path)
    assert next(reader)["size"] == (600, 400) and len(set(reader)) > 5
    assert "<video" in (sweep.path / "report.html").read_text()
    report = runs_by_name(client := client_for(tmp_path), "poles")["report"].info.run_id
    assert [each.path for each in client.list_artifacts(report, "videos")] == [f"videos/{Path(path).name}"]


def test_what_has_no_policy_or_no_pictures_is_refused(tmp_path):
    sweep = trained(SMALL | {"arms": {"learnt": {}, "fixed": {"agent.preset": "random"}}}, tmp_path)
    for arm, message in (("fixed", "store no policy"), (None, "no pictures")):
        with pytest.raises(InputError, match=message):
            record_video(sweep, arm, None, 0)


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
def test_delete_takes_a_sweep_with_its_mirrors_and_leaves_the_others(tmp_path):
    search = {"agent.lr": [1e-4, 1e-3], "finalists": 1, "test_seeds": 2}
    (tmp_path / "study.yaml").write_text(json.dumps(SMALL | {"search": search, "reuse": True}))
    for name in ("gone", "kept"):
        assert command("run", "study.yaml", "--set", f"name={name}", cwd=tmp_path).returncode == 0
    assert " kB " in command("list", cwd=tmp_path).stdout or " MB " in command("list", cwd=tmp_path).stdout
    done = command("delete", "gone", "--yes", cwd=tmp_path)
    assert done.returncode == 0 and "with its MLflow experiment" in done.stdout, done.stderr
    assert not (tmp_path / "runs/gone").exists() and (tmp_path / "runs/kept/results.csv").exists()
    assert optuna.get_all_study_names(f"sqlite:///{tmp_path}/runs/optuna.db") == ["kept"]
    with closing(sqlite3.connect(tmp_path / "runs/mlflow.db")) as database:
        assert {name for (name,) in database.execute("select name from experiments")} - {"Default"} == {
            "kept"
        }
