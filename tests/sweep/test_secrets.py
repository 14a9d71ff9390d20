"""Secrets reach the run and nothing else."""

import hashlib
import json
import os
import pickle
import time
from dataclasses import replace

import pytest

from tests.sweep.driver.test_damage import Project
from tests.sweeps import stored, trained
from trustlab import secrets
from trustlab.cli import commands
from trustlab.errors import InputError, Notice
from trustlab.spec.load import load
from trustlab.spec.sections import Limits
from trustlab.store.files import Folder
from trustlab.store.run.folder import RunFolder
from trustlab.store.sweep import Sweep
from trustlab.store.userfiles.secrets import holds_secret, mask_files
from trustlab.sweep.cluster.submit import stage
from trustlab.sweep.driver.recovery import Recovery
from trustlab.sweep.planning.jobs import missing
from trustlab.sweep.planning.preflight import check_runnable
from trustlab.sweep.worker.monitor import TICK, Monitor
from trustlab.sweep.worker.pack import new_record

KEY = "s3same-0pen-4711"
SCRIPT = """
import hashlib, json, os, pathlib, re, sys
given = [*(re.sub("^--[^=]*=", "", word) for word in sys.argv[1:]), os.environ.get("HF_TOKEN", "")]
print(given, given[-1])
pathlib.Path("config.json").write_text(json.dumps([sys.argv, given[-1]]))
pathlib.Path("got").write_text(" ".join(hashlib.md5(word.encode()).hexdigest() for word in given))
if "--fail" in given:
    raise RuntimeError(f"refused: {given}")
print("return=1")
"""
RUN = "python train.py"
# The agent, what --set adds, and the word that the script must get.
WAYS = {
    "a key": ({"api_key": KEY}, [], KEY),
    "a nested key": ({"hub": {"login": {"hfToken": KEY}}}, [], KEY),
    "--set": ({}, [f"agent.password={KEY}"], KEY),
    "a flag": ({"command": RUN + " --api-key '" + KEY + " {{x}}y' --n 1"}, [], f"{KEY} {{x}}y"),
    "a flag in a list": ({"command": [*RUN.split(), "--secret", KEY]}, [], KEY),
    "a variable": ({"command": f"env HF_TOKEN={KEY} {RUN}"}, [], KEY),
    "an address": (
        {"data": f"https://me:{KEY}@example.invalid/x"},
        [],
        f"https://me:{KEY}@example.invalid/x",
    ),
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(secrets, "_known", set())
    (folder := tmp_path / "project").mkdir()
    (folder / "train.py").write_text(SCRIPT)
    monkeypatch.chdir(folder)
    return folder


def spec(agent, **more):
    return {
        "name": "s",
        "agent": {"command": RUN, "script": {"flags": "argparse"}} | agent,
        "seeds": 1,
    } | more


def holding(folder, secret=KEY):
    return [path for path in folder.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


def got(sweep, word, arm=0):
    [file] = (sweep.path / "runs" / sweep.arms[arm].runs[0].id).rglob("got")
    return hashlib.md5(word.encode()).hexdigest() in file.read_text()


@pytest.mark.parametrize(
    "name", ["api_key", "API-KEY", "apiKey", "password", "db.passwd", "PGPASSWORD", "token", "client_secret"]
)
def test_names_of_secrets(name):
    assert secrets.hidden({name: KEY})[1] and not secrets.hidden({name: 5})[1]


def test_settings_that_only_sound_like_secrets_stay():
    words = ["max_tokens", "tokenizer", "pad_token", "eos_token", "obs_key", "token_file", "forward_pass"]
    settings = dict.fromkeys(words, "word") | {"think_token": "<think>", "arms": {"secret": {"agent.x": "y"}}}
    settings["command"] = "python t.py --use-token data.txt --token 5 --api-key {api_key} http://host:80/a@b"
    assert secrets.hidden(settings) == (settings, {})


@pytest.mark.parametrize(
    ("key", "one", "other"),
    [
        ("pool_token", "mean", "layer_12_mean"),
        ("start_token", "reserved_token_12", "reserved_token_13"),
        ("token", "X", "learned"),
        ("secret", "red", "0110"),
        ("secrets", ["red", "blue"], ["red", "green"]),
        ("private_key", "privileged_obs", "state"),
        ("client_key", "client_id", "user_id"),
        ("cache_key", "3fa9c2d1e0b4a7f6", "4fa9c2d1e0b4a7f6"),
        ("model", "sk-learn-random-forest-baseline", "sk-learn-gradient-boosting-v2"),
        ("data", "https://host/data?key=cartpole", "https://host/data?key=pendulum"),
        ("data", "abfss://the-first-data-container@host/x", "abfss://the-other-data-container@host/x"),
        ("command", f"{RUN} --require-token a.yaml", f"{RUN} --require-token b.yaml"),
    ],
)
def test_a_setting_with_a_name_like_a_secrets_is_part_of_the_id(key, one, other):
    first, second = (load(spec({key: value})) for value in (one, other))
    assert not first.secrets and first.arms[0].runs[0].id != second.arms[0].runs[0].id


def test_a_task_whose_password_is_varied_keeps_it_as_a_setting():
    arms = load(spec({}, grid={"agent.password": ["LRL", "RRL"]})).arms
    assert [arm.settings.agent.password for arm in arms] == ["LRL", "RRL"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("password", 20481632),
        ("password", "$ecret"),
        ("secret", "hunter2"),
        ("use_auth_token", "a1b2c3d4e5f6"),
        ("login", "hf_" + "madeUp" * 5),
        ("login", "0f1e2d3c4b5a6978"),
    ],
)
def test_a_secret_is_also_known_by_its_value(monkeypatch, key, value):
    monkeypatch.setenv("WANDB_API_KEY", "0f1e2d3c4b5a6978")
    assert [*load(spec({key: value})).secrets.values()] == [str(value)]


@pytest.mark.parametrize("way", WAYS)
def test_the_run_gets_it_nothing_keeps_it_and_changing_it_retrains_nothing(tmp_path, way):
    agent, assignments, word = WAYS[way]
    sweep = trained(spec(agent), tmp_path / "runs", assignments)
    assert sweep.counts["done"] == 1 and got(sweep, word) and not holding(tmp_path / "runs")
    assert b"***" in sweep.runs.log(sweep.arms[0].runs[0].id).text
    rotated = json.loads(json.dumps([spec(agent), assignments]).replace(KEY, "another-value"))
    assert not missing(stored(rotated[0], tmp_path / "runs", rotated[1]))


def test_arms_with_their_own_secrets_get_their_own_and_are_not_named_by_them(tmp_path):
    sweep = trained(spec({}, grid={"agent.api_key": [f"{KEY}-a", f"{KEY}-b"]}), tmp_path / "runs")
    assert got(sweep, f"{KEY}-a", 0) and got(sweep, f"{KEY}-b", 1) and not holding(tmp_path / "runs")


def test_a_failure_does_not_quote_it(tmp_path):
    sweep = trained(spec({"command": f"{RUN} --fail", "password": "abc"}), tmp_path / "runs")
    record = sweep.record(sweep.arms[0].runs[0])
    assert "refused" in record.error and "'abc'" not in record.error and " abc" not in record.error
    assert not holding(tmp_path / "runs", '"abc"')


def test_a_variable_in_a_wandb_file_reaches_the_run_alone(tmp_path, project, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", KEY)
    command = ["python", "train.py", "${envvar:MY_TOKEN}"]
    (project / "w.yaml").write_text(json.dumps({"method": "grid", "command": command, "parameters": {}}))
    with pytest.warns(Notice):
        sweep = trained(project / "w.yaml", tmp_path / "runs", ["seeds=1"])
    assert got(sweep, KEY) and not holding(tmp_path / "runs")


def test_what_a_function_prints_of_its_environment_or_dotenv_is_masked(tmp_path, project, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    (project / ".env").write_text("export OPENAI_API_KEY='from-the-dotenv'\nDATA=some-folder\n")
    (project / "teller.py").write_text(
        "import os\ndef train(settings, seed):\n"
        f"    print(os.environ['WANDB_API_KEY'], open({str(project / '.env')!r}).read())\n"
        "    return {'return': 1}"
    )
    sweep = trained({"name": "s", "agent": {"function": "teller:train"}, "seeds": 1}, tmp_path / "runs")
    assert b"DATA=some-folder" in sweep.runs.log(sweep.arms[0].runs[0].id).text
    assert not holding(tmp_path / "runs") and not holding(tmp_path / "runs", "from-the-dotenv")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_dotenv_from_windows_is_read(project, encoding):
    (project / ".env").write_bytes(f"HUB={KEY}\r\nOTHER=1\r\n".encode(encoding))
    assert load(spec({"login": "<secret:HUB>"})).secrets == {"HUB": KEY}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", 'API_KEY = "%s"'),
        ("a.py", "os.environ['HF_TOKEN'] = '%s'"),
        ("a.py", 'wandb.login(key="%s")'),
        ("a.py", 'parser.add_argument("--password", type=str, default="%s")'),
        ("a.py", 'token: str = "%s"'),
        ("a.py", 'connect("postgresql://me:%s@db/x")'),
        ("a.ipynb", r'"source": ["api_key = \"%s\""]'),
        ("a.sh", "export WANDB_API_KEY=%s"),
        ("a.yaml", "command: python train.py --api-key %s"),
        ("a.yaml", "# db: {password: %s}"),
        ("a.toml", 'api_key = "%s"'),
        ("a.json", '{"hub": {"token": "%s"}}'),
    ],
)
def test_files_that_hold_a_secret(name, text):
    assert holds_secret(name, (text % KEY).encode()) and holds_secret(name, (text % KEY).encode("utf-16"))


def test_files_that_only_mention_secrets_hold_none(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    code = """
        import postgres
        Client(api_key=args.api_key, token=os.environ["HF_TOKEN"], password="EMPTY", key="layer1.conv2")
        api_key = "OPENAI_API_KEY"; url = f"postgresql://{user}:{password}@db"  # or db://user:pass@host
        parser.add_argument("--password", help="give --password to log in"); pad_token = "<|pad_1|>"
    """
    settings = (
        "api_key: ${oc.env:KEY}\npassword: null\nhf_token: YOUR_HF_TOKEN\ntoken: cls\ncredentials: a.json"
    )
    assert not holds_secret("a.py", code.encode()) and not holds_secret("a.yaml", settings.encode())


def test_a_secret_in_the_users_own_files_reaches_the_run_and_is_neither_stored_nor_sent(tmp_path, project):
    Folder(project).write("config.yaml", f"lr: 1\napi_key: {KEY}\n")
    Folder(project).write("login.py", 'PASSWORD = "an0ther-one"')
    reading = "import login\nsys.argv += [open('config.yaml').read().split()[-1], login.PASSWORD]\ngiven = "
    Folder(project).write("train.py", SCRIPT.replace("given = ", reading))
    Folder(project).write("s.yaml", json.dumps(spec({})))
    sweep = trained(project / "s.yaml", tmp_path / "runs")
    assert got(sweep, KEY) and got(sweep, "an0ther-one") and holding(sweep.path / "sources", "import login")
    stage(load(project / "s.yaml"), project / "s.yaml", [project], tmp_path / "parcel")
    assert (tmp_path / "parcel/train.py").exists()
    assert {*holding(tmp_path), *holding(tmp_path, "an0ther-one")} == {
        project / "config.yaml",
        project / "login.py",
    }
    assert not missing(stored("s", tmp_path / "runs"))
    Folder(project).write("config.yaml", f"lr: 2\napi_key: {KEY}\n")
    assert missing(stored(project / "s.yaml", tmp_path / "runs"))


def test_a_script_that_holds_a_secret_is_submitted_only_when_named(tmp_path, project):
    Folder(project).write("train.py", f'API_KEY = "{KEY}"')
    Folder(project).write("s.yaml", json.dumps(spec({})))
    with pytest.raises(InputError, match=r"train\.py holds a secret.*--include train\.py"):
        stage(load(project / "s.yaml"), project / "s.yaml", [project], tmp_path / "parcel")
    stage(load(project / "s.yaml"), project / "s.yaml", [project / "train.py"], tmp_path / "parcel")
    assert holding(tmp_path / "parcel") == [tmp_path / "parcel/train.py"]


def test_what_a_killed_run_wrote_is_masked_by_the_next_run_even_if_that_drops_it(tmp_path):
    wide = stored(spec({"api_key": KEY}, seeds=2), tmp_path / "runs")
    run = wide.arms[0].runs[1]
    wide.runs.save(run.id, replace(new_record(run, {}), updated=1.0))
    wide.runs.own_folder(run.id).write("work/config.json", KEY)
    Recovery(stored(spec({"api_key": KEY}), tmp_path / "runs"), {})
    assert wide.runs.own_folder(run.id).read("work/config.json") == b"*" * len(KEY)


def test_an_environment_gets_its_secret_and_no_checkpoint_or_error_keeps_it(tmp_path, project, capsys):
    (project / "gated.py").write_text(
        "import gymnasium\ndef make(api_key):\n    print(api_key)\n"
        "    if not api_key.endswith('4711'):\n        raise ValueError(f'bad key {api_key}')\n"
        "    env = gymnasium.make('CartPole-v1')\n    env.unwrapped.key = api_key\n    return env"
    )
    agent = {"rollout": 32, "minibatch": 32, "epochs": 1}
    given = {"name": "s", "agent": agent, "train": {"steps": 32}, "seeds": 1}
    with pytest.raises(InputError, match=r"bad key \*\*\*"):
        check_runnable(stored(given | {"env": {"id": "gated:make", "api_key": f"{KEY}x"}}, tmp_path / "w"))
    sweep = trained(given | {"env": {"id": "gated:make", "api_key": KEY}}, tmp_path / "w")
    assert (
        sweep.counts["done"] == 1 and not holding(tmp_path / "w") and KEY not in "".join(capsys.readouterr())
    )


def test_a_secret_that_is_printed_in_two_halves_is_masked(tmp_path):
    secrets.remember([KEY])
    with (watch := Monitor(Limits(), 1, lambda _: None, tmp_path / "stuck", False)).watching():
        os.write(1, f"key {KEY[:9]}".encode())
        while not watch.printed.text:
            time.sleep(TICK)
        os.write(1, f"{KEY[9:]} {KEY[:3]}".encode())
    assert watch.printed.text == f"key *** {KEY[:3]}".encode()


def test_files_still_load_once_masked_and_short_words_of_data_stay(project):
    import torch
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
    from tensorboardX import SummaryWriter

    secrets.remember([KEY, "abc"])
    torch.save({"args": {"api_key": KEY}, "weights": torch.arange(3)}, project / "model.pt")
    (project / "args.pkl").write_bytes(pickle.dumps({"password": "abc"}))
    (project / "data.csv").write_text("word,abc\n")
    with SummaryWriter(str(project)) as writer:
        writer.add_text("settings", f"|api_key|{KEY}|")
        writer.add_scalar("return", 1.0, 7)
    mask_files(Folder(project), Folder(project).files())
    assert not holding(project) and torch.load(project / "model.pt")["weights"].tolist() == [0, 1, 2]
    assert pickle.loads((project / "args.pkl").read_bytes()) == {"password": "***"}
    assert (project / "data.csv").read_text() == "word,abc\n"
    assert list(EventFileLoader(str(next(project.glob("*tfevents*")))).Load())[-1].step == 7


def test_what_a_run_saves_is_masked_before_it_goes_to_s3(s3_workspace):
    secrets.remember([KEY])
    folder = RunFolder(remote := Folder(s3_workspace) / "files")
    Folder(folder.path).write("config.json", KEY)
    folder.send()
    assert remote.read("config.json") == b"*" * len(KEY) and holding(folder.path)
    folder.close()


@pytest.mark.slow
def test_a_study_keeps_none_in_optuna_mlflow_its_report_or_its_winner(project, monkeypatch, capfd):
    Folder(project).write(
        "keyed.py", "def train(settings, seed):\n    return {'return': len(settings['api_key'])}"
    )
    search = {"agent.x": [1, 2], "finalists": 1, "test_seeds": 2}
    Folder(project).write(
        "s.yaml", json.dumps({"agent": {"function": "keyed:train"}, "seeds": 2, "search": search})
    )
    status, said = Project(project, monkeypatch, capfd).command(
        "run", "s.yaml", "--set", f"agent.api_key={KEY}"
    )
    assert status == 0 and f",{len(KEY)}.0" in (project / "runs/s/results.csv").read_text(), said
    shown = {path.name for path in holding(project / "runs", "secret:AGENT_API_KEY")}
    assert {"report.html", "winner.yaml"} <= shown and any(name.startswith("mlflow.db") for name in shown)
    assert (project / "runs/optuna.db").exists() and KEY not in said and not holding(project)


def test_a_dry_run_shows_none(tmp_path, project, capsys):
    (project / "s.yaml").write_text(json.dumps(spec({"api_key": KEY})))
    commands.run("s.yaml", workspace=str(tmp_path / "runs"), dry_run=True)
    said = "".join(capsys.readouterr())
    assert "train.py" in said and KEY not in said


@pytest.mark.parametrize("line", [f"agent: {{lr: 1, api_key: {KEY}}}", f"agent:\n  password: *{KEY}"])
def test_a_refusal_of_the_spec_shows_none(project, line):
    (project / "s.yaml").write_text(f"env: CartPole-v1\ntrain: {{steps: 1}}\n{line}")
    with pytest.raises(InputError) as refusal:
        load(project / "s.yaml")
    assert KEY not in str(refusal.value)


def test_a_stored_sweep_finds_its_secret_in_its_file_or_the_environment_or_names_it(
    tmp_path, project, monkeypatch
):
    (project / "s.yaml").write_text(json.dumps(spec({"api_key": KEY})))
    written = stored(project / "s.yaml", tmp_path / "runs").manifest.spec
    assert Sweep.open(tmp_path / "runs", "s").secrets == {"AGENT_API_KEY": KEY}
    with pytest.raises(InputError, match="set the variable AGENT_API_KEY"):
        check_runnable(stored(written, tmp_path / "runs"))
    monkeypatch.setenv("AGENT_API_KEY", KEY)
    assert got(trained(written, tmp_path / "runs"), KEY)


@pytest.mark.parametrize("alone", [False, True])
def test_a_job_is_sent_no_secret_unless_its_file_is_named_alone(tmp_path, project, alone):
    files = {"s.yaml": json.dumps(spec({"api_key": KEY})), "other.yaml": "agent: {password: another-one}"}
    files |= {".env": "A=1", "deep/.netrc": "machine", ".aws/config": "", "table.txt": "sent"}
    for name, text in files.items():
        Folder(project).write(name, text)
    here = load(project / "s.yaml", ["seeds=2"])
    stage(here, project / "s.yaml", [project, *[project / ".env"] * alone], parcel := tmp_path / "parcel")
    assert {name for name in files if (parcel / name).exists()} == {"s.yaml", "table.txt", *[".env"] * alone}
    assert not holding(parcel) and load(parcel / "s.yaml").arms[0].runs[1].id == here.arms[0].runs[1].id
