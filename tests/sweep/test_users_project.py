"""A project and its secrets through a sweep's whole life, by the real command."""

import hashlib
import json
import os
import signal
from contextlib import suppress

import psutil
import pytest

from tests.project_files import fingerprint, make
from tests.servers import wait_for
from tests.sweeps import command, finish, start

SECRETS = {"spec": "in-the-spec-4711", ".env": "in-the-dotenv-0815", "config": "in-the-config-1234"}
SCRIPT = """
import argparse, hashlib, json, os, pathlib, time
import dotenv, yaml

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int)
parser.add_argument("--api-key")
args = parser.parse_args()
dotenv.load_dotenv()
secrets = [args.api_key, os.environ["HF_TOKEN"], yaml.safe_load(open("config.yaml"))["password"]]
print("logging in with", secrets, flush=True)
pathlib.Path("runs/settings.json").write_text(json.dumps(secrets))
pathlib.Path("runs/base/results.csv").unlink(missing_ok=True)

checkpoint = pathlib.Path("checkpoints/latest.json")
state = json.loads(checkpoint.read_text())
assert state["seed"] in (None, args.seed)
began, got = state["step"], hashlib.md5(str(secrets).encode()).hexdigest()
for step in range(began + 1, 5):
    state = {"seed": args.seed, "step": step, "began": began, "got": got}
    checkpoint.write_text(json.dumps(state))
    print(f"step={step} return={10 * args.seed + step}", flush=True)
    while step == 2 and os.environ.get("HOLD") == str(args.seed):
        time.sleep(0.1)
"""
PROJECT = {
    "train.py": SCRIPT,
    "sweep.yaml": f"agent: {{command: python train.py, api_key: {SECRETS['spec']}}}\nseeds: 3\n"
    "metric: return",
    "config.yaml": f"password: {SECRETS['config']}",
    ".env": f"HF_TOKEN={SECRETS['.env']}",
    "checkpoints/latest.json": '{"seed": null, "step": 0}',
    "runs/settings.json": "the user's",
    "runs/base/results.csv": "a,b\n1,2\n",
    "runs/base/events.out.tfevents.1": "the user's",
}


def leaks(workspace):
    files = (path for path in workspace.rglob("*") if path.is_file())
    return {path for path in files if any(each.encode() in path.read_bytes() for each in SECRETS.values())}


def kill(process):
    """With all that it started, as a power cut would."""
    family = [root := psutil.Process(process.pid), *root.children(recursive=True)]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.send_signal(number)
    return finish(process)


@pytest.mark.slow
def test_a_sweep_that_is_killed_resumed_cleaned_and_deleted_changes_nothing_and_keeps_no_secret(tmp_path):
    project = make(tmp_path / "user/code/project", PROJECT)
    before, workspace, sweep = fingerprint(project), project / "runs", project / "runs/sweep"
    os.environ["TRUSTLAB_CPUS"] = "1"

    def check(ended):
        said = ended.stdout + ended.stderr
        assert ended.returncode == 0 and not any(each in said for each in SECRETS.values()), said
        assert not leaks(workspace) and before.items() <= fingerprint(project).items()
        return said

    def held():
        assert process.poll() is None, finish(process).stderr
        return any('"seed": 1, "step": 2' in path.read_text() for path in sweep.rglob("latest.json"))

    process = start("run", "sweep.yaml", cwd=project, env={"HOLD": "1"})
    wait_for(held, "the second seed to be half done", 400)
    kill(process)
    assert {path.name for path in leaks(workspace)} <= {"settings.json", "config.yaml"}
    assert not [path for path in sweep.rglob(".env") if not path.is_symlink()]

    check(command("run", "sweep.yaml", "--set", "seeds=[1]", cwd=project))
    assert {"sweep.json", "report.html"} <= {path.name for path in sweep.iterdir()}
    assert (workspace / "mlflow.db").exists() and "1,clean,return,14.0" in (sweep / "results.csv").read_text()
    states = [json.loads(path.read_text()) for path in sweep.rglob("latest.json")]
    got = hashlib.md5(str([*SECRETS.values()]).encode()).hexdigest()
    assert {(each["seed"], each["began"], each["got"]) for each in states} == {(0, 0, got), (1, 2, got)}

    assert "Kept" not in check(command("clean", "sweep", "--yes", cwd=project))
    assert len([*(sweep / "runs").iterdir()]) == 1
    assert "Kept" not in check(command("delete", "sweep", "--yes", cwd=project))
    added = fingerprint(project).keys() - before.keys()
    assert all(name.startswith(("runs/mlflow.db", "runs/.rayignore")) for name in added), added
