"""What a job takes along. `tests/cluster` sends real ones."""

import json
import socket
import subprocess
import sys

import pytest

from cluster.local import free_port
from tests.project_files import make
from tests.servers import PASSWORD
from trustlab.errors import InputError
from trustlab.spec.load import load
from trustlab.spec.resolve import SHIPPED
from trustlab.store.files import Folder
from trustlab.sweep.cluster.submit import stage, submit
from trustlab.sweep.driver import loop
from trustlab.sweep.planning.prepare import prepare

IDS = """
import trustlab
from trustlab.spec.load import bundled_sweeps, load
print(trustlab.__file__, "table2" in bundled_sweeps(), [(a.name, a.runs[0].id) for a in load("s.yaml").arms])
"""


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def heavy(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.truncate(200 * 2**20)


def test_parcel_holds_the_code_and_gives_the_same_runs_in_under_5_mb(tmp_path):
    project, parcel = tmp_path / "project", tmp_path / "parcel"
    heavy(project / "runs/old/results.csv")
    heavy(project / ".git/objects/pack")
    (project / "mine").mkdir()
    (project / "mine/__init__.py").write_text("")
    (project / "mine/trial.py").write_text("import beside\ndef train(settings, seed): ...")
    (project / "beside.py").write_text("")
    (project / "table.txt").write_text("opened by the user's code")
    spec = project / "s.yaml"
    spec.write_text("env: {id: CartPole-v1}\nagent: {function: 'mine.trial:train'}\ntrain: {steps: 1}")
    stage(load(spec), spec, [project / "table.txt"], parcel)
    assert size(parcel) < 5e6
    assert (parcel / "table.txt").exists()
    there = subprocess.run([sys.executable, "-c", IDS], cwd=parcel, capture_output=True, text=True).stdout
    assert (
        there == f"{parcel}/trustlab/__init__.py True {[(a.name, a.runs[0].id) for a in load(spec).arms]}\n"
    )


def test_a_spec_in_the_home_folder_takes_along_only_what_lies_beside_it(tmp_path, monkeypatch):
    files = {"s.yaml": "agent: {command: python train.py}", "train.py": "", "Documents/taxes.json": "{}"}
    monkeypatch.setenv("HOME", str(home := make(tmp_path / "home", files)))
    stage(load(home / "s.yaml"), home / "s.yaml", [], parcel := tmp_path / "parcel")
    assert {name for name in files if (parcel / name).exists()} == {"s.yaml", "train.py"}


def test_data_files_outside_the_specs_folder_travel_with_it(tmp_path, monkeypatch):
    project, parcel, data = (
        tmp_path / "project",
        tmp_path / "parcel",
        [tmp_path / "a.csv", tmp_path / "b.csv"],
    )
    project.mkdir()
    for path in data:
        path.write_text(f"the answers of {path.name}")
    env = {"id": "trustlab/Advisor-v0", "own_model": "mine"}
    grid = {"env.records": ["../a.csv", str(data[1])]}
    spec = project / "s.yaml"
    spec.write_text(json.dumps({"env": env, "train": {"steps": 1}, "grid": grid}))
    here = load(spec)
    monkeypatch.setenv(SHIPPED, json.dumps(stage(here, spec, [], parcel)))
    for path in data:
        path.unlink()
    assert [(a.name, a.runs[0].id) for a in load(parcel / "s.yaml").arms] == [
        (a.name, a.runs[0].id) for a in here.arms
    ]


def test_plain_ray_job_leaves_results_out_of_its_upload(tmp_path):
    from ray._private.runtime_env.packaging import create_package

    project = tmp_path / "project"
    sweep = prepare(load("table2"), Folder(project / "results"))
    loop._keep_out_of_uploads(sweep)
    for name in ("results/table2/runs/a/checkpoint.npz", "results/mlflow.db"):
        heavy(project / name)
    (project / "spec.yaml").write_text("sent")
    create_package(str(project), tmp_path / "upload.zip", include_gitignore=True)
    assert b"spec.yaml" in (tmp_path / "upload.zip").read_bytes()
    assert (tmp_path / "upload.zip").stat().st_size < 10_000


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"address": "head:8265"}, "URL of Ray's dashboard"),
        ({"address": f"http://me:{PASSWORD}@127.0.0.1:1"}, "without a password"),
        ({"environment": ["NO_VALUE"]}, "NAME=VALUE"),
        ({"environment": [f"DB=postgresql://me:{PASSWORD}@db/x"]}, "DB holds a credential"),
        ({"environment": [f"AWS_SECRET_ACCESS_KEY={PASSWORD}"]}, "holds a credential"),
        ({"assignments": ["agent.lrr=1"]}, "did you mean"),
    ],
)
def test_bad_submission_is_refused_before_anything_is_sent(changes, message):
    with pytest.raises(InputError, match=message) as refusal:
        submit(**{"source": "table2", "address": "http://127.0.0.1:1", "workspace": "/runs"} | changes)
    assert PASSWORD not in str(refusal.value)


def test_relative_workspace_is_refused_for_a_cluster_on_another_machine():
    from trustlab.sweep.cluster.submit import _workspace

    with pytest.raises(InputError, match="relative to this machine"):
        _workspace("runs", "http://head:8265")
    assert _workspace("runs", "http://127.0.0.1:8265").local.is_absolute()


IMPATIENT = "import trustlab.cli, trustlab.sweep.cluster.submit as s; s.PATIENCE = 0.5; trustlab.cli.main()"


@pytest.mark.parametrize("listens", [False, True])
@pytest.mark.slow
def test_address_that_gives_no_answer_is_named(listens):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1] if listens else free_port()}"
        command = [sys.executable, "-c", IMPATIENT, "submit", "table2", "--address", address]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert (ended.returncode, f"no Ray cluster at {address}" in ended.stderr) == (1, True), ended.stderr
