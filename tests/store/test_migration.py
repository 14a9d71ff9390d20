"""A workspace that 54dea1e wrote, less its pictures and its MLflow database. It is never written again.

The sweep `earlier` in it is by 0071ed8.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import trustlab
from tests.sweep.driver.test_damage import Project
from tests.sweeps import stored
from trustlab.errors import Notice
from trustlab.spec.load import load
from trustlab.store import migration
from trustlab.store.files import Folder
from trustlab.store.sweep import Sweep
from trustlab.sweep.driver import loop
from trustlab.sweep.planning.jobs import missing
from trustlab.sweep.worker.pack import train_here

RELEASED = Path(__file__).with_name("format-1-with-scripts")
SWEEPS = ["script", "keyed", "replay", "function", "earlier"]
pytestmark = pytest.mark.filterwarnings("ignore:.*keeps the defaults")


@pytest.fixture
def project(tmp_path, monkeypatch, capfd):
    """Without MLflow and the report, which are slow and have tests of their own."""
    monkeypatch.setattr(loop.mirror.background.Connection, "steps", lambda *_, **__: ())
    monkeypatch.setattr("trustlab.report.build.build", lambda sweep: None)
    return Project(shutil.copytree(RELEASED, tmp_path / "project"), monkeypatch, capfd)


def released_results(name):
    return pd.read_csv(RELEASED / "runs" / name / "results.csv", dtype={"value": str}).astype(
        {"value": float}
    )


def holding(project, text):
    files = (path for path in project.workspace.rglob("*") if path.is_file())
    return [path for path in files if text.encode() in path.read_bytes()]


@pytest.mark.parametrize("name", SWEEPS)
def test_it_opens_whole_without_being_changed(project, name):
    before = Folder(project.workspace).changes()
    assert Sweep.open(project.workspace, name).damage() == []
    sweep = trustlab.load(name, project.workspace)
    assert sweep.results.equals(released_results(name))
    assert sweep.curves.empty == (name in ("function", "earlier"))
    assert Folder(project.workspace).changes() == before


@pytest.mark.parametrize("name", SWEEPS)
def test_it_retrains_nothing_gains_checksums_and_takes_more_seeds(project, name):
    folder, ids = project.workspace / name, (Folder(RELEASED) / f"runs/{name}/runs").names()
    status, said = project.command("run", f"{name}.yaml")
    assert (status, project.trained) == (0, 0) and f"{folder}/runs" not in said, said
    assert name == "keyed" or Folder(folder / "runs").names() == ids
    assert all("checksum" in json.loads(path.read_text()) for path in folder.glob("runs/*/*.json"))
    assert project.command("run", f"{name}.yaml", "--set", "seeds=2")[0] == 0 and project.trained == len(ids)
    results = trustlab.load(name, project.workspace).results
    assert results[results.seed == 0].reset_index(drop=True).equals(released_results(name))
    assert Sweep.open(project.workspace, name).damage() == [] and set(results.seed) == {0, 1}


@pytest.mark.parametrize(
    ("name", "read", "unread"),
    [
        ("script", "train.py", "scale.py"),
        ("function", "scale.py", "train.py"),
        ("earlier", "trial.py", "train.py"),
    ],
)
def test_its_runs_go_out_of_date_with_an_edit_to_their_code_and_with_no_other(project, name, read, unread):
    def run_with(file, text):
        (project.folder / file).write_text(text)
        before, (status, said) = project.trained, project.command("run", f"{name}.yaml")
        assert status == 0, said
        return project.trained - before, f"{file} changed" in said

    original = (RELEASED / read).read_text()
    assert run_with(read, f"{original}# An edit before the migration.") == (2, True)
    assert run_with(read, original) == (0, False)
    assert trustlab.load(name, project.workspace).results.equals(released_results(name))
    assert run_with(unread, "raise SystemExit") == (0, False)
    assert run_with(read, f"{original}# One after it.") == (2, True)


@pytest.mark.filterwarnings("ignore:.*goes past")
def test_a_replay_run_goes_on_from_its_stored_checkpoint_and_replay(project):
    sweep = stored("replay.yaml", project.workspace, ["train.steps=96", "train.horizon=48"])
    [job] = missing(sweep)
    snapshot = sweep.runs.snapshot(job.start.id)
    snapshot.curves["return"][0] = (1, 12345.0)  # It survives only in a run that really goes on from here.
    sweep.runs.save(job.start.id, sweep.record(job.start), snapshot)
    assert not train_here(sweep) and sweep.record(job.run).notes == []
    assert sweep.runs.curves(job.run.id)["return"][0] == (1, 12345.0)


@pytest.mark.parametrize("killed", [False, True])
def test_its_secrets_go_even_if_they_have_changed_since_and_its_runs_are_found(project, monkeypatch, killed):
    spec = project.folder / "keyed.yaml"
    spec.write_text(spec.read_text().replace("made-up-key", "its-successor"))
    assert holding(project, "made-up-key")
    if killed:
        with monkeypatch.context() as patch:
            patch.setattr(migration._Migration, "_mask_the_rest", lambda _: loop._stop_now())
            assert project.command("run", "keyed.yaml")[0] == 130
    status, said = project.command("run", "keyed.yaml")
    assert (status, project.trained) == (0, 0) and "change that secret" in said
    assert not holding(project, "made-up-key") and not holding(project, "its-successor")


def test_what_was_damaged_before_the_migration_is_still_named(project):
    (path := project.first("keyed", "runs/*/files/weights.txt")).write_text("the")
    with pytest.warns(Notice, match="change that secret"):
        migration.migrate(Folder(project.workspace), "keyed", load("keyed.yaml").written)
    [found] = Sweep.open(project.workspace, "keyed", checked=False).damage()
    assert found.endswith(f"{path.name} is cut short")
