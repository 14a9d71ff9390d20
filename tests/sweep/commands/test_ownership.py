"""We change and remove only what we made."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.sweeps import ADVISOR, trained
from trustlab.cli import commands
from trustlab.errors import InputError
from trustlab.report.build import Files
from trustlab.spec.load import load
from trustlab.store.control.lock import lock_sweep
from trustlab.store.files import Folder
from trustlab.store.integrity.ownership import ADDED
from trustlab.store.sweep import Sweep, sweep_names
from trustlab.sweep.planning.prepare import prepare

SMALL = ADVISOR | {"agent": "random", "eval": {"episodes": 2}, "seeds": 2}
OTHERS = {
    "logs": {"events.out.tfevents.1": "theirs", "results.csv": "a,b\n"},
    "a stray sweep.json": {"sweep.json": '{"method": "grid"}', "runs/1/model.pt": "theirs"},
    "one with a format": {"sweep.json": '{"format": 1, "name": "theirs"}', ".inventory.json": "{}"},
    "one that is no JSON": {"sweep.json": "", "status.json": "theirs"},
}


def put(folder, files):
    for name, text in files.items():
        Folder(folder).write(name, text)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def spec_file(path, **changes):
    put(path.parent, {path.name: json.dumps(SMALL | changes)})
    return path


@pytest.mark.parametrize("kind", OTHERS)
def test_a_folder_that_we_did_not_make_is_refused_before_any_write(tmp_path, kind):
    put(tmp_path / "runs/small", OTHERS[kind])
    spec, workspace = str(spec_file(tmp_path / "s.yaml")), str(tmp_path / "runs")
    before = contents(tmp_path)
    for dry_run in (False, True):
        with pytest.raises(InputError, match="runs/small holds files that trustlab didn't make"):
            commands.run(spec, workspace=workspace, dry_run=dry_run)
    for action in (commands.clean, commands.delete):
        with pytest.raises(InputError, match="has no sweep"):
            action("small", yes=True, workspace=workspace)
    assert contents(tmp_path) == before and sweep_names(Folder(workspace)) == []


@pytest.mark.parametrize("claimed", [False, True])
def test_a_folder_left_by_a_killed_first_start_is_still_ours(tmp_path, claimed):
    (tmp_path / "small").mkdir()
    if claimed:
        with lock_sweep(Folder(tmp_path / "small"), "small"):
            left = contents(tmp_path / "small")
        put(tmp_path / "small", left | {"sources/abc": "half"})
    assert trained(SMALL, tmp_path).counts["done"] == 2


def test_clean_and_delete_keep_and_name_what_the_user_saved_in_the_folder(tmp_path, capsys):
    wide = trained(SMALL, tmp_path)
    kept, dropped = (f"runs/{run.id}" for run in wide.arms[0].runs)
    put(wide.path, {f"{dropped}/files/model.pt": "the run's own"})
    report = Files(wide)
    for name in ("figures/drawn.svg", "figures/edited.svg"):
        report.write(name, "ours")
    report.finish()
    wide.take_inventory(run.id for run in wide.arms[0].runs)
    names = ["notes.md", "figures/mine.png", "figures/edited.svg", "tables/mine.tex", "sources/list.txt"]
    names += ["runs/best/model.pt", "damaged/why.txt", f"{kept}/plot.png", f"{dropped}/notes.md"]
    theirs = dict.fromkeys([*names, f"{dropped}/files/by-hand.txt"], b"the user's")
    put(wide.path, theirs)
    trained(SMALL | {"seeds": 1}, tmp_path)
    assert (wide.path / dropped / "checkpoint.npz").exists()

    with pytest.warns(UserWarning, match="edited.svg is altered|results.csv"):
        commands.clean("small", yes=True, workspace=str(tmp_path))
    assert f"{dropped}/notes.md" in capsys.readouterr().out
    assert contents(wide.path / dropped).keys() == {"notes.md", "files/by-hand.txt"}
    commands.delete("small", yes=True, workspace=str(tmp_path))
    said = capsys.readouterr().out
    assert contents(wide.path) == theirs and all(name in said for name in theirs)
    assert sweep_names(Folder(tmp_path)) == []


def test_clean_takes_runs_that_are_out_of_date_but_not_what_the_user_saved_in_them(tmp_path, capsys):
    script = "open('model.pt', 'w').write('weights'); print('return=%d')"
    put(
        tmp_path / "project",
        {"train.py": script % 1, "s.yaml": "agent: {command: python train.py}\nseeds: 1"},
    )
    first = trained(tmp_path / "project/s.yaml", tmp_path / "runs")
    first.take_inventory([run := first.arms[0].runs[0].id])
    put(first.path / "runs" / run, theirs := {"notes.md": b"the user's", "files/plot.png": b"the user's"})
    put(tmp_path / "project", {"train.py": script % 2})
    trained(tmp_path / "project/s.yaml", tmp_path / "runs").take_inventory([run])
    [outdated] = (first.path / "outdated").iterdir()
    commands.clean("s", yes=True, workspace=str(tmp_path / "runs"))
    assert "1 run: out of date" in capsys.readouterr().out and contents(outdated).keys() == {*theirs, ADDED}
    commands.clean("s", yes=True, workspace=str(tmp_path / "runs"))
    assert "holds nothing" in capsys.readouterr().out
    assert [*contents(first.path / "sources").values()] == [(script % 2).encode()]
    assert Sweep.open(tmp_path / "runs", "s").damage() == [] and (first.path / "runs" / run).exists()
    commands.delete("s", yes=True, workspace=str(tmp_path / "runs"))
    assert len(contents(first.path)) == 2 and contents(outdated) == theirs


@pytest.mark.parametrize("linked", ["small", "small/runs"])
def test_delete_refuses_a_linked_folder_whole(tmp_path, linked):
    trained(SMALL, tmp_path / "runs")
    (tmp_path / "runs" / linked).rename(tmp_path / "scratch")
    (tmp_path / "runs" / linked).symlink_to(tmp_path / "scratch")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"is a link to .*scratch"):
        commands.delete("small", yes=True, workspace=str(tmp_path / "runs"))
    assert contents(tmp_path) == before and Sweep.open(tmp_path / "runs", "small").counts["done"] == 2


def test_a_second_file_with_the_same_name_and_no_shared_run_is_refused(tmp_path):
    first, workspace = spec_file(tmp_path / "a/first.yaml"), Folder(tmp_path / "runs")
    trained(first, workspace.location)
    other = {"train": {"steps": 800}}
    for second in (tmp_path / "a/second.yaml", tmp_path / "b/first.yaml"):
        with pytest.raises(InputError, match=f"{first}.*{second}"):
            prepare(load(spec_file(second, **other)), workspace)
    assert prepare(load(spec_file(tmp_path / "more.yaml", seeds=3)), workspace).counts["done"] == 2
    assert prepare(load(spec_file(first, **other)), workspace).counts["pending"] == 2
    (tmp_path / "a").rename(tmp_path / "moved")
    assert prepare(load(tmp_path / "moved/first.yaml"), workspace).counts["pending"] == 2


def test_the_users_own_mlflow_database_is_used_only_when_named(tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        database.execute("CREATE TABLE experiments (name)")
    with pytest.raises(InputError, match=r"mlflow\.db wasn't made by trustlab"):
        prepare(load(SMALL), Folder(tmp_path))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    assert prepare(load(SMALL), Folder(tmp_path)).counts["pending"] == 2
