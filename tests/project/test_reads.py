"""Results follow what a run really read."""

import json
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import gymnasium
import pytest
from rich.console import Console

import trustlab
from tests.project_files import make
from tests.sweeps import stored, trained
from tests.trainers.command.scripts import first
from trustlab.project import kernel, layout
from trustlab.spec.load import load
from trustlab.store.files import Folder
from trustlab.store.sweep import Sweep
from trustlab.sweep.commands.dry_run import show_dry_run
from trustlab.sweep.planning.jobs import missing
from trustlab.sweep.worker.pack import train_here

BODY = """
import importlib
def train(settings, seed):
    if seed < 0:
        import never
    lib = importlib.import_module("lib" + "rary")
    return {"return": lib.X + int(open(f"configs/{settings['config']}.yaml").read())}
"""
SCRIPT = BODY + "import sys\nprint('return=', train({'config': sys.argv[1]}, 0)['return'])"
FILES = {
    "never.py": "",
    "library.py": "X = 10",
    "configs/a.yaml": "1",
    "configs/b.yaml": "2",
    "README.md": "",
}


@pytest.fixture(params=["script", "function"])
def spec(request, home):
    agent = {"command": [sys.executable, "train.py", "{config}"]}
    if request.param == "function":
        agent = {"function": "train:train"}
    written = {"agent": agent, "grid": {"agent.config": ["a", "b"]}, "seeds": 2}
    make(
        home,
        FILES | {"train.py": SCRIPT if request.param == "script" else BODY, "s.yaml": json.dumps(written)},
    )
    return home / "s.yaml"


def scores(sweep):
    return [list(sweep.scores(arm).values()) for arm in sweep.arms]


def started(sweep):
    return [sweep.record(run).started for arm in sweep.arms for run in arm.runs]


def reads(sweep):
    """A warning's traceback may have the tests' own source read in this process."""
    return [name for name in sweep.record(sweep.arms[0].runs[0]).reads if name[0] != "/"]


def dry_run(spec, capsys, keep=False):
    show_dry_run(load(spec), Folder("runs"), Console(width=200), keep)
    return "".join(capsys.readouterr())


def test_an_edit_retrains_just_the_runs_that_read_the_file_and_undoing_it_brings_them_back(
    spec, home, capsys
):
    before = trained(spec, "runs")
    assert scores(before) == [[11, 11], [12, 12]] and reads(before) == [
        "configs/a.yaml",
        "library.py",
        "train.py",
    ]
    times = started(before)
    make(home, {"never.py": "# A comment", "README.md": "Words"})
    assert not missing(stored(spec, "runs"))
    make(home, {"configs/b.yaml": "5"})
    shown = dry_run(spec, capsys)
    assert "configs/b.yaml changed, so 2 runs are out of date" in shown and "2 stored, 2 to do" in shown
    assert scores(Sweep.open("runs", "s")) == [[11, 11], [12, 12]]
    after = trained(spec, "runs")
    assert scores(after) == [[11, 11], [15, 15]] and started(after)[:2] == times[:2]
    make(home, {"configs/b.yaml": "2"})
    assert "4 stored, 0 to do" in dry_run(spec, capsys)
    assert started(stored(spec, "runs")) == times


def test_keep_runs_accepts_an_edit_and_the_record_says_so(spec, home, capsys):
    times = started(trained(spec, "runs"))
    make(home, {"library.py": "X = 10  # Ten."})
    assert "4 stored, 0 to do" in dry_run(spec, capsys, keep=True)
    stored(spec, "runs", keep_runs=True)
    sweep = stored(spec, "runs")
    assert not missing(sweep) and started(sweep) == times
    assert "--keep-runs accepted an edit to library.py" in sweep.record(sweep.arms[0].runs[0]).notes[0]


def test_a_stored_sweep_runs_from_its_own_copies_where_the_project_is_gone(spec, home, tmp_path, monkeypatch):
    sweep = stored(spec, "runs")
    train_here(sweep, missing(sweep)[:1])
    shutil.move(home / "runs", tmp_path / "elsewhere")
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(home)
    sweep = stored("s", "elsewhere", ["seeds=3"])
    assert len(missing(sweep)) == 5 and not train_here(sweep)
    assert scores(sweep) == [[11] * 3, [12] * 3] and not home.exists()


def test_a_stored_sweep_ignores_edits_since(spec, home):
    trained(spec, "runs")
    make(home, {"library.py": "X = 0"})
    assert scores(trained("s", "runs", ["seeds=3"])) == [[11] * 3, [12] * 3]


def test_reuse_passes_over_runs_of_other_code(spec, home):
    from trustlab.store.reuse import reusable

    trained(spec, "runs")
    assert len(reusable(stored(spec, "runs", ["name=t"]))) == 4
    make(home, {"configs/a.yaml": "7"})
    assert len(reusable(stored(spec, "runs", ["name=t"]))) == 2


def test_any_languages_reading_is_seen(home, mechanism):
    files = {"run.sh": "echo 1 >out.txt; cat out.txt a.txt large.bin >/dev/null; echo return=1"}
    make(home, files | {"a.txt": "", "b.txt": "", "out.txt": "", "large.bin": "x" * 20_000})
    sweep = trained({"name": "s", "agent": {"command": "sh run.sh"}, "seeds": 1}, "runs")
    assert reads(sweep) == ["a.txt", "large.bin", "run.sh"]


def test_where_nothing_can_be_observed_every_small_file_counts(home, monkeypatch):
    def without_inotify():
        raise OSError

    monkeypatch.setattr(kernel, "notifier", without_inotify)
    make(home, {"run.sh": "echo return=1", "a.txt": "", "s.yaml": "agent: {command: sh run.sh}\nseeds: 1"})
    assert reads(trained(home / "s.yaml", "runs")) == ["a.txt", "run.sh"]


def test_a_data_set_counts_as_one_folder(home, mechanism):
    make(
        home,
        {f"data/{n}": "" for n in range(layout.LARGEST_FOLDER + 1)} | {"run.sh": "cat data/*; echo return=1"},
    )
    written = {"name": "s", "agent": {"command": "sh run.sh"}, "seeds": 1}
    assert reads(trained(written, "runs")) == ["data/", "run.sh"]
    assert not missing(stored(written, "runs"))
    make(home, {"data/new": ""})
    assert missing(stored(written, "runs"))


def test_a_new_file_counts_only_for_runs_that_read_all_of_its_kind(home, capsys):
    source = "import glob\nfound = [*map(open, glob.glob('data/*.csv')), open(min(glob.glob('configs/*')))]\n"
    files = dict.fromkeys(["data/a.csv", "data/a.txt", "configs/a.yaml", "configs/b.yaml"], "")
    make(
        home,
        files
        | {"train.py": source + "print('return=1')", "s.yaml": "agent: {command: python train.py}\nseeds: 1"},
    )
    assert reads(trained(home / "s.yaml", "runs")) == [
        "configs/a.yaml",
        "data/*.csv",
        "data/a.csv",
        "train.py",
    ]
    make(home, {"configs/c.yaml": "", "data/b.txt": "", "other.py": ""})
    assert "1 stored, 0 to do" in dry_run(home / "s.yaml", capsys)
    make(home, {"data/b.csv": ""})
    assert "data/*.csv changed, so 1 run is out of date" in dry_run(home / "s.yaml", capsys)


def test_an_edit_during_a_sweep_does_not_reach_it(spec, home):
    sweep = stored(spec, "runs")
    make(home, {"library.py": "X = 0", "configs/a.yaml": "7"})
    assert not train_here(sweep) and scores(sweep) == [[11, 11], [12, 12]]
    assert len(missing(stored(spec, "runs"))) == 4


def test_a_run_fails_that_reads_a_file_too_large_for_the_snapshot_after_an_edit(home, mechanism):
    make(home, {"large.bin": "x" * 20_000, "run.sh": "echo return=$(cat large.bin | wc -c)"})
    written = {"name": "s", "agent": {"command": "sh run.sh"}, "seeds": 1}
    sweep = stored(written, "runs")
    make(home, {"large.bin": "x" * 20_001})
    (error,) = train_here(sweep).values()
    assert "large.bin changed while the sweep ran" in error
    assert first(trained(written, "runs")) == {"return": 20_001}


def test_a_failed_runs_checkpoint_is_not_resumed_by_other_code(home):
    line = "echo 1 >>checkpoint; echo return=$(wc -l <checkpoint)"
    make(home, {"run.sh": f"{line}; exit 1"})
    written = {"name": "s", "agent": {"command": "sh run.sh"}, "seeds": 1}
    assert trained(written, "runs").counts["failed"] == 1
    make(home, {"run.sh": line})
    assert first(trained(written, "runs")) == {"return": 1}


def test_asking_git_for_its_state_reads_nothing(home, mechanism):
    make(
        home, {"run.sh": "git describe --always --dirty && git status && echo return=1", "README.md": "Words"}
    )
    git = "git init -q; touch -d 2020-01-01 *; git add .; git -c user.name=a -c user.email=a@b commit -qm a"
    subprocess.run(git, shell=True, check=True)
    sweep = trained({"name": "s", "agent": {"command": "sh run.sh"}, "seeds": 1}, "runs")
    assert first(sweep) and reads(sweep) == ["run.sh"]


@pytest.mark.parametrize("place", ["src", "../../../library"])
def test_a_script_has_its_own_interpreter_packages_and_editable_code(home, mechanism, place):
    """The `.pth` file is what `pip install -e` leaves."""
    venv.create(home / "other", symlinks=True)
    (site,) = (home / "other/lib").glob("python*/site-packages")
    source = make((home / place).resolve(), {"mine/__init__.py": "X = 1"})
    make(site, {"mine.pth": str(source), "numpy.py": "", "numpy-0.1.dist-info/RECORD": "numpy.py,,"})
    make(site, {"unused.py": "", "unused-1.dist-info/RECORD": "unused.py,,"})
    make(home, {"train.py": "import mine, numpy\nprint('return=', mine.X)"})
    subprocess.run(
        "git init -q; git -c user.name=a -c user.email=a@b commit --allow-empty -qm a", shell=True, check=True
    )
    written = {"name": "s", "agent": {"command": "other/bin/python train.py"}, "seeds": 1}
    sweep = trained(written, "runs")
    found = sweep.record(sweep.arms[0].runs[0]).provenance
    assert (
        found["numpy"] == "0.1"
        and found["environment"] == str(home / "other")
        and len(found["git_commit"]) == 40
    )
    assert not {"torch", "unused"} & found.keys()
    make(source, {"mine/__init__.py": "X = 22"})
    assert first(trained(written, "runs")) == {"return": 22}


def test_a_file_that_mujoco_includes_counts(home, monkeypatch, capsys):
    model = (Path(gymnasium.__file__).parent / "envs/mujoco/assets/inverted_pendulum.xml").read_text()
    files = {"robot.xml": model.replace("<actuator>", '<include file="part.xml"/><actuator>')}
    make(home / "models", files | {"part.xml": "<mujoco><custom/></mujoco>", "other.xml": ""})
    env = {"id": "InvertedPendulum-v5", "xml_file": "./models/robot.xml"}
    make(
        home,
        {"s.yaml": json.dumps({"env": env, "agent": {"rollout": 64}, "train": {"steps": 32}, "seeds": 1})},
    )
    assert reads(trained(home / "s.yaml", "runs")) == ["models/part.xml"]
    make(home, {"models/part.xml": "<mujoco><custom></custom></mujoco>"})
    assert "models/part.xml changed, so 1 run is out of date" in dry_run(home / "s.yaml", capsys)
    stored(home / "s.yaml", "runs", keep_runs=True)
    make(home, {"models/robot.xml": files["robot.xml"] + "\n"})
    assert "robot.xml changed, so 1 run is out of date" in dry_run(home / "s.yaml", capsys)
    stored(home / "s.yaml", "runs", keep_runs=True)
    assert not missing(stored(home / "s.yaml", "runs"))


def test_a_policy_loads_with_the_code_that_trained_it(home):
    source = "import torch\ndef net(shape, outputs, _):\n    return torch.nn.Linear(*shape, outputs)"
    make(home, {"own_net.py": source})
    agent = {"network": "own_net:net", "rollout": 64}
    trained({"name": "s", "env": "CartPole-v1", "agent": agent, "train": {"steps": 32}, "seeds": 1}, "runs")
    make(home, {"own_net.py": "raise SystemExit"})
    assert trustlab.load("s", "runs").policy()([0, 0, 0, 0]) in (0, 1)


def test_a_file_with_a_secret_is_read_but_not_stored(home):
    files = {
        "a.yaml": "api_key: abc123def456\n",
        ".env": "X=1",
        "run.sh": "cat a.yaml .env >/dev/null; echo return=1",
    }
    sweep = trained({"name": "s", "agent": {"command": "sh run.sh"}, "seeds": 1}, make(home, files) / "runs")
    assert reads(sweep) == ["a.yaml", "run.sh"]
    assert not [
        path for path in (home / "runs").rglob("*") if path.is_file() and b"abc123" in path.read_bytes()
    ]
