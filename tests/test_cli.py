"""The commands that need no Ray."""

import json
import os
import subprocess
import sys

import jsonschema
import pytest
from ruamel.yaml import YAML

from tests.sweeps import ADVISOR, command, stored, trained
from trustlab import cli
from trustlab.spec.load import bundled_sweeps, load
from trustlab.spec.schema import schema


@pytest.fixture
def main(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in an empty folder. Gives its exit status, output and errors."""

    def main(*arguments):
        monkeypatch.setattr("sys.argv", ["trustlab", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return exit.value.code or 0, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return main


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workspace")
    trained(ADVISOR | {"arms": {"learns": None, "[red]own": {"agent": "always-own"}}}, folder)
    return folder


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["run", "table2", "--dry-run"],
        ["compare", "small"],
        ["report", "small"],
        ["replay", "small"],
    ],
    ids=lambda arguments: arguments[0],
)
@pytest.mark.slow
def test_reading_and_checking_import_neither_ray_nor_torch(workspace, arguments):
    done = command(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1", "TRUSTLAB_WORKSPACE": str(workspace)})
    imported = {line.split()[-1] for line in done.stderr.splitlines() if line.startswith("import time")}
    assert done.returncode == 0 and "trustlab.cli" in imported and not imported & {"ray", "torch"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "table2", "--set", "agent.gama=1"], 'did you mean "agent.gamma"'),
        (["run", "absent.yaml"], "is no file and no bundled sweep"),
        (["run", "table2", "--workspce", "x"], "--workspce"),
        (["run", "table2", "--workspace", "gs://bucket"], "a folder or s3://"),
        (["run", "ppo-soundness", "--set", "env=CartPol-v1"], "CartPole"),
        (["run", "table2", "--set", "device=cuda", "--set", "update=fused"], "CPUs only"),
        (["report", "absent"], 'no sweep "absent"'),
        (["status", "../absent"], 'no sweep "../absent"'),
        (["compare", "absent.csv"], "absent.csv"),
        (["init", "--from", "tabel2"], 'did you mean "table2"'),
        (["launch"], "launch"),
    ],
)
def test_bad_input_exits_2_with_its_cause_and_writes_nothing(main, tmp_path, arguments, message):
    status, output, errors = main(*arguments)
    assert (status, output) == (2, "") and message in errors and not list(tmp_path.iterdir())


def test_a_name_that_the_locale_cannot_spell_is_refused_with_the_remedy(tmp_path):
    (tmp_path / "s.yaml").write_text("name: café\nenv: {id: CartPole-v1}\ntrain: {steps: 2048}", "utf-8")
    locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    words = [sys.executable, "-m", "trustlab", "run", "s.yaml", "--dry-run"]
    done = subprocess.run(words, cwd=tmp_path, env=locale, capture_output=True, text=True, check=False)
    assert done.returncode == 2 and "set PYTHONUTF8=1" in done.stderr


def test_a_sweep_keeps_the_update_path_that_it_began_with(main):
    trained("table2", "runs", ["update=torch", "seeds=1", "train.steps=160", "eval.episodes=5"])
    assert stored("table2", "runs").manifest.update == "torch"
    status, _, errors = main("run", "table2", "--set", "update=fused")
    assert status == 2 and "began with the torch update" in errors


def test_a_dry_run_counts_what_is_left_and_writes_nothing(main, workspace, tmp_path):
    (tmp_path / "small.yaml").write_text(json.dumps(ADVISOR | {"seeds": 5}))
    before = (workspace / "small/sweep.json").read_bytes()
    status, output, _ = main("run", "small.yaml", "--dry-run", "--workspace", workspace)
    assert status == 0 and "5 runs, 3 stored, 2 to do" in output and "Roughly" in output
    assert (workspace / "small/sweep.json").read_bytes() == before


def test_list_shows_bundled_and_stored_sweeps(main, workspace):
    status, output, _ = main("list", "--workspace", workspace)
    assert status == 0 and "table2" in output
    assert output.splitlines()[-1].split()[:6] == ["small", "6", "6", "0", "0", "0"]
    assert output.split()[-2:] in (["kB", "finished"], ["MB", "finished"])


def test_compare_prints_json_with_each_arm(main, workspace):
    arms = json.loads(main("compare", "small", "--json", "--workspace", workspace)[1])["arms"]
    assert [arms["[red]own"][key] for key in ("n", "mean", "iqm")] == [3, 0.5, 0.5]
    assert json.loads(main("compare", workspace / "small/results.csv", "--json")[1])["arms"] == arms


def test_export_writes_a_module_and_overwrites_nothing(main, workspace, tmp_path):
    from ray.rllib.core.rl_module import RLModule

    assert main("export", "small", "policy", "--seed", 2, "--workspace", workspace)[0] == 0
    assert RLModule.from_checkpoint(tmp_path / "policy").observation_space.shape == (8,)
    assert main("export", "small", "policy", "--workspace", workspace)[0] == 2


def test_init_writes_a_spec_that_loads_and_never_overwrites_one(main, tmp_path):
    assert main("init")[0] == main("init", "no: 1.yaml", "--from", "table2")[0] == 0
    assert (load("sweep.yaml").name, len(load("sweep.yaml").arms)) == ("sweep", 2)
    assert (load("no: 1.yaml").name, load("no: 1.yaml").arms) == ("no: 1", load("table2").arms)
    (tmp_path / "sweep.yaml").write_text("mine")
    assert main("init")[0] == 2 and (tmp_path / "sweep.yaml").read_text() == "mine"


def test_the_schema_accepts_every_bundled_sweep_and_catches_misspellings():
    validator = jsonschema.Draft202012Validator(schema())
    for path in bundled_sweeps().values():
        validator.validate(YAML(typ="safe").load(path))
    assert not validator.is_valid({"seed": 3}) and not validator.is_valid({"agent": {"preset": "adaptve"}})


def test_importing_trustlab_registers_the_advisor_task_before_or_after_gymnasium():
    for imports in ("trustlab, gymnasium", "gymnasium, trustlab"):
        subprocess.run(
            [sys.executable, "-c", f"import {imports}; gymnasium.spec('trustlab/Advisor-v0')"], check=True
        )


def test_bash_completes_commands_and_flags(tmp_path):
    home = {"HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path / "share")}
    assert command("--install-completion", "--shell", "bash", env=home).returncode == 0
    [script] = tmp_path.rglob("completions/trustlab*")

    def completed(*words):
        ask = """source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); COMP_LINE="$*"
            $(complete -p trustlab | sed 's/.*-F \\([^ ]*\\).*/\\1/'); echo "${COMPREPLY[@]}" """
        done = subprocess.run(["bash", "-c", ask, "bash", script, "trustlab", *words], capture_output=True)
        return done.stdout.decode().split()

    assert completed("comp") == ["compare"]
    assert completed("run", "table2", "--dr") == ["--dry-run"]
