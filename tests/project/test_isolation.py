"""A run changes no file of the user's, and sees no other run's writes."""

import json
import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.project_files import fingerprint, make
from tests.sweeps import stored, trained
from tests.trainers.command.scripts import first, folder_of
from trustlab.project import copies, kernel, layout, sandbox
from trustlab.project.snapshot import Project
from trustlab.sweep.worker.pack import train_here

LARGE = "x" * 20_000
APPEND = 'before=$(cat "$TARGET" 2>/dev/null | wc -c); mkdir -p "$(dirname "$TARGET")"\n'
APPEND += 'printf abc >>"$TARGET" || exit 1\n'
APPEND += 'echo "before=$before return=$(cat "$TARGET" | wc -c)"\n'


def spec(home, target, **script):
    make(home, {"run.sh": f"TARGET='{target}'\n{APPEND}"})
    return {"name": "s", "agent": {"command": "sh run.sh", "script": script}, "seeds": 2}


def errors(sweep):
    return [sweep.record(run).error for run in sweep.arms[0].runs]


@pytest.fixture
def lab(home):
    """A project with everything that makes a copy hard."""
    make(home, {"checkpoints/latest.pt": "mine", "checkpoints/large.pt": LARGE, "runs/old/events": "1"})
    make(home, {f"data/{n}.txt": "mine" for n in range(layout.LARGEST_FOLDER + 1)})
    make(home.parent, {"logs/a.txt": "mine"})
    store = make(home.parents[2] / "scratch", {"out/a.txt": "mine", "small": "mine", "large": LARGE})
    for name in ("out", "small", "large", "nothing"):
        (home / f"to-{name}").symlink_to(store / name)
    (home / "relative").symlink_to("../../../scratch/out")
    (home / "inner").symlink_to(home / "checkpoints")
    return home


@pytest.mark.parametrize(
    ("target", "size", "private_in"),
    [
        ("checkpoints/latest.pt", 4, "overlay copies"),
        ("new/folder/file", 0, "overlay copies"),
        ("inner/latest.pt", 4, "overlay copies"),
        ("to-small", 4, "overlay copies"),
        ("to-nothing", 0, "overlay copies"),
        ("../fresh/a.txt", 0, "overlay copies"),
        ("checkpoints/large.pt", len(LARGE), "overlay"),
        ("data/7.txt", 4, "overlay"),
        ("../logs/a.txt", 4, "overlay"),
        ("to-out/a.txt", 4, "overlay"),
        ("relative/a.txt", 4, "overlay"),
        ("HOME/checkpoints/latest.pt", 4, "overlay"),
        ("to-large", len(LARGE), ""),
    ],
)
def test_a_write_is_the_runs_own_or_fails_naming_the_key(lab, tmp_path, mechanism, target, size, private_in):
    written = spec(lab, target.replace("HOME", str(lab)))
    before = fingerprint(tmp_path)
    sweep = trained(written, lab / "runs")
    assert fingerprint(tmp_path, [lab / "runs/s"]) == before
    if mechanism in private_in:
        assert [first(sweep, seed) for seed in (0, 1)] == 2 * [{"before": size, "return": size + 3}]
        kept = [path for path in folder_of(sweep).rglob("*") if not path.is_dir() and path.name[0] != "."]
        assert [path.stat().st_size for path in kept] == [size + 3]
    else:
        assert all("agent.script.shared" in error for error in errors(sweep))


@pytest.mark.parametrize("target", ["cache/count", "checkpoints/large.pt", "../logs/a.txt", "to-out/a.txt"])
def test_shared_paths_are_really_written_by_all_runs(lab, mechanism, target):
    size = (lab / target).stat().st_size if (lab / target).exists() else 0
    shared = target if target.endswith(".pt") else target.rpartition("/")[0]
    sweep = trained(spec(lab, target, shared=[shared]), lab / "runs")
    assert [first(sweep, seed)["return"] for seed in (0, 1)] == [size + 3, size + 6]
    assert (lab / target).stat().st_size == size + 6
    assert list(sweep.record(sweep.arms[0].runs[0]).reads) == ["run.sh"]


def test_deleting_and_renaming_are_private_and_other_sweeps_are_unseen(home, mechanism):
    make(home, {"a.txt": "1", "b/c.txt": "2", "runs/mine/log": "3", ".env": "API_KEY=abc123def456"})
    lines = ["test -f a.txt -a -f b/c.txt -a -f .env || exit 1", "rm a.txt", "mv b d", "echo 1 >model.pt"]
    make(home, {"run.sh": "\n".join([*lines, "echo return=$(find . -name '*.pt' -o -name log | wc -l)"])})
    before = fingerprint(home)
    sweep = trained({"name": "s", "agent": {"command": "sh run.sh"}, "seeds": 2}, home / "runs")
    assert [first(sweep, seed)["return"] for seed in (0, 1)] == [2, 2]
    assert fingerprint(home, [home / "runs/s"]) == before
    assert sorted(path.name for path in folder_of(sweep).iterdir() if path.name[0] != ".") == [
        "d",
        "model.pt",
    ]
    assert not list((home / "runs").rglob(".env"))


def test_without_landlock_too_large_files_are_out_of_reach(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(sandbox.Sandbox, "_can_overlay", lambda self: False)
    monkeypatch.setattr(kernel, "landlock_version", lambda: 0)
    make(lab, {"run.sh": "cat checkpoints/large.pt >/dev/null && echo return=1"})
    sweep = trained({"name": "s", "agent": {"command": "sh run.sh"}, "seeds": 1}, lab / "runs")
    assert "agent.script.shared" in errors(sweep)[0]
    written = spec(lab, "checkpoints/large.pt") | {"name": "t"}
    before = fingerprint(tmp_path, [lab / "runs"])
    assert first(trained(written, lab / "runs"))["return"] == 3
    assert fingerprint(tmp_path, [lab / "runs"]) == before


def test_a_copy_is_whole_or_absent_after_a_full_disk(home, tmp_path, monkeypatch):
    make(home, {"a.txt": "whole", "b.txt": "whole"})
    project, folder, copy = Project.take([home], home), make(tmp_path / "run", {"x": ""}), shutil.copy2

    def fills_up(source, target):
        copy(source, target)
        if source.endswith("b.txt"):
            os.truncate(target, 2)
            raise OSError("no space left")
        return target

    with monkeypatch.context() as patched, pytest.raises(OSError, match="no space"):
        patched.setattr(shutil, "copy2", fills_up)
        copies.Copies(project, folder, folder / "work").fill()
    again = copies.Copies(project, folder, folder / "work")
    again.clear()
    assert [path.name for path in folder.rglob("*") if path.is_file()] == ["x"]
    again.fill()
    assert (folder / "work/code/project/b.txt").read_text() == "whole"


def test_an_edit_during_a_sweep_does_not_reach_it(home, mechanism, monkeypatch):
    files = {"train.py": "import lib\nprint('return=', lib.X + int(open('a.yaml').read()))", "a.yaml": "1"}
    make(home, files | {"src/lib.py": "X = 10"})
    monkeypatch.setenv("PYTHONPATH", str(home / "src"))
    sweep = stored(
        {"name": "s", "agent": {"command": [sys.executable, "train.py"]}, "seeds": 1}, home / "runs"
    )
    make(home, {"train.py": "print('return=0')", "a.yaml": "2", "src/lib.py": "X = 20"})
    train_here(sweep)
    assert first(sweep) == {"return": 11}


FUNCTION = """
    import os
    from pathlib import Path

    def train(settings, seed):
        path = Path(__file__).parent / settings["path"] if settings["beside"] else Path(settings["path"])
        path.parent.mkdir(exist_ok=True)
        with open(path, "a") as file:
            file.write("abc")
        return {"return": path.stat().st_size}
"""


@pytest.mark.parametrize("beside", [False, True])
@pytest.mark.parametrize(
    ("target", "size"),
    [
        ("checkpoints/latest.pt", 7),
        ("new/file", 3),
        ("checkpoints/large.pt", None),
        ("../logs/a.txt", None),
        ("HOME/checkpoints/latest.pt", None),
    ],
)
def test_a_functions_writes_are_its_own_too(lab, tmp_path, target, size, beside):
    make(lab, {"mine.py": textwrap.dedent(FUNCTION)})
    before = fingerprint(tmp_path)
    agent = {"function": "mine:train", "path": target.replace("HOME", str(lab)), "beside": beside}
    sweep = trained({"name": "s", "agent": agent, "seeds": 2}, lab / "runs")
    assert fingerprint(tmp_path, [lab / "runs/s"]) == before
    if size:
        assert [first(sweep, seed)["return"] for seed in (0, 1)] == [size, size]
        assert (folder_of(sweep, 1) / "work" / target).stat().st_size == size
    else:
        assert all("TRUSTLAB_RUN_DIR" in error and f'"{lab}/mine.py"' in error for error in errors(sweep))


def test_a_worker_keeps_compiled_code_from_writing_to_a_large_file(home):
    if not kernel.landlock_version():
        pytest.skip("it needs Landlock")
    with (home / "model.pt").open("wb") as file:
        file.truncate(17 * 2**20)
    program = """
        import ctypes, pathlib
        from trustlab.project.inprocess import confine_worker, view_of
        from trustlab.project.snapshot import Project
        project = Project.take([pathlib.Path.cwd()], pathlib.Path.cwd())
        confine_worker(project, "runs")
        with view_of(project).entered(None, (), (), None, []):
            print([ctypes.CDLL(None).creat(name, 0o644) > 0 for name in (b"model.pt", b"new.pt")])
    """
    shown = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True)
    assert shown.stdout == "[False, True]\n", shown.stderr
    assert {path.name: path.stat().st_size for path in home.iterdir()} == {"model.pt": 17 * 2**20}


def test_an_overlay_needs_no_root(home, tmp_path):
    """As a user without any rights, whom a namespace of this test's makes of root."""
    make(home, {"a.txt": "mine"})
    program = f"""
        import json, pathlib, subprocess, os
        from trustlab.project.sandbox import Sandbox
        from trustlab.project.snapshot import Project
        folder, scratch = pathlib.Path("runs/s/runs/0"), pathlib.Path({str(tmp_path / "scratch")!r})
        folder.mkdir(parents=True), scratch.mkdir()
        here = pathlib.Path.cwd()
        box = Sandbox(Project.take([here], here, sweep=folder.parents[1]), folder, scratch)
        box.start(["sh", "-c", "cat a.txt >b.txt; id -u >a.txt"], os.environ).wait()
        print(json.dumps([box.overlaid, list(box.read()), (box.path / "a.txt").read_text()]))
        box.close()
    """
    command = [
        "unshare",
        "--map-user=1234",
        "--map-group=1234",
        sys.executable,
        "-c",
        textwrap.dedent(program),
    ]
    if not shutil.which("unshare") or subprocess.run([*command[:3], "true"]).returncode:
        pytest.skip("it needs user namespaces")
    shown = subprocess.run(command, capture_output=True, text=True)
    assert json.loads(shown.stdout or "null") == [True, ["a.txt"], "1234\n"], shown.stderr
    assert (home / "a.txt").read_text() == "mine"
