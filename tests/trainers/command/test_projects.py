"""Whole projects are swept unchanged, and an edit between two runs makes the first one's runs out of date."""

import json
import subprocess
import sys
import sysconfig
import venv
import zipfile

import numpy as np
import pytest

from tests.sweeps import stored, trained
from tests.trainers.command.scripts import curves, first, folder_of, write
from tests.trainers.command.test_flags import confirmed, needs_hydra

pytestmark = pytest.mark.slow


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def scores(spec, confirm=True):
    if confirm:
        confirmed(spec)
    sweep = trained(spec, spec.parent / "runs")
    return [sweep.metrics(arm, run)["clean"]["return"] for arm in sweep.arms for run in arm.runs]


def test_rl_baselines3_zoo(tmp_path, capsys):
    lay_out(tmp_path, {"a2c.yml": "CartPole-v1: {n_envs: 1, n_timesteps: 9, policy: MlpPolicy, gamma: 0.5}"})
    agent = {"command": f"{sys.executable} -m rl_zoo3.train --env {{env}} -n {{steps}} -tb runs"}
    agent |= {"algo": "a2c", "conf_file": "a2c.yml", "eval_freq": 1e2, "eval-episodes": 2, "progress": False}
    agent |= {"hyperparams": {"normalize_advantage": True, "n_steps": 4}}
    spec = write(
        tmp_path, "", agent, env="CartPole-v1", train={"steps": 200}, metric="eval/mean_reward", seeds=[3]
    )
    assert "--eval-freq=100" in confirmed(spec)[0]
    sweep = trained(spec, tmp_path / "runs")
    saved = folder_of(sweep) / "logs/a2c/CartPole-v1_1"
    with np.load(saved / "evaluations.npz") as tests:
        assert first(sweep)["eval/mean_reward"] == tests["results"][-1].mean()
        assert [step for step, _ in curves(sweep)["eval/mean_reward"]] == [*tests["timesteps"]] == [100, 200]
    with zipfile.ZipFile(saved / "CartPole-v1.zip") as model:
        used = json.loads(model.read("data"))
    assert [used[key] for key in ("gamma", "n_steps", "normalize_advantage", "seed")] == [0.5, 4, True, 3]

    edit(tmp_path / "a2c.yml", "0.5", "0.25")
    capsys.readouterr()
    assert stored(spec, tmp_path / "runs").counts["done"] == 0 and "a2c.yml" in capsys.readouterr().err


HYDRA_PROJECT = {
    "pyproject.toml": """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "walker"
version = "1"
scripts = {walk = "walker.train:main"}
""",
    "src/walker/__init__.py": "",
    "src/walker/conf/__init__.py": "",
    "src/walker/conf/main.yaml": "{defaults: [opt: adam, _self_], seed: 99, norm: true}",
    "src/walker/conf/opt/adam.yaml": "{lr: 0, base: 100}",
    "src/walker/conf/opt/sgd.yaml": "{lr: 0, base: 200}",
    "src/walker/model.py": "def score(c): return c.opt.base + c.opt.lr + 1000 * c.norm + c.seed",
    "src/walker/train.py": """
import hydra
from walker.model import score
@hydra.main(config_path="conf", config_name="main", version_base=None)
def main(config):
    print(f"return={score(config)}")
""",
}


@needs_hydra
def test_a_hydra_project_installed_as_editable_in_its_own_environment(tmp_path, capsys):
    lay_out(project := tmp_path / "walker", HYDRA_PROJECT)
    venv.create(home := tmp_path / "environment")
    [packages] = home.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    install = ["-m", "pip", "install", "-q", "--no-index", "--no-deps", "--no-build-isolation", "-e", project]
    subprocess.run([home / "bin/python", *install], check=True)
    (tmp_path / "sweeps").mkdir()
    agent = {"command": str(home / "bin/walk"), "norm": False}
    spec = write(tmp_path / "sweeps", "", agent, grid={"agent.opt": ["adam", "sgd"], "agent.opt.lr": [0.5]})
    assert scores(spec) == [100.5, 200.5]

    edit(project / "src/walker/conf/opt/sgd.yaml", "200", "300")
    capsys.readouterr()
    assert scores(spec, confirm=False) == [100.5, 300.5] and "sgd.yaml" in capsys.readouterr().err
    edit(project / "src/walker/model.py", "+ c.seed", "+ 1")
    assert scores(spec, confirm=False) == [101.5, 301.5] and "model.py" in capsys.readouterr().err


ABSL_PROJECT = {
    "configs/base.py": """
import ml_collections
def get_config():
    return ml_collections.ConfigDict(dict(base=100, norm=True, sizes=(1,)))
""",
    "main.py": """
from absl import app, flags, logging
from ml_collections import config_flags
flags.DEFINE_integer("seed", 99, "")
flags.DEFINE_bool("bonus", True, "")
config_flags.DEFINE_config_file("config")
def main(_):
    given, config = flags.FLAGS, flags.FLAGS.config
    score = config.base + sum(config.sizes) + 1000 * config.norm + 10 * given.bonus + given.seed
    logging.info("return=%s", score)
app.run(main)
""",
}


def test_an_absl_project_with_a_config_file(tmp_path, capsys):
    lay_out(tmp_path, ABSL_PROJECT)
    agent = {"command": [sys.executable, "main.py", "--config=configs/base.py"]}
    agent["config"] = {"norm": False, "sizes": [2, 3]}
    spec = write(tmp_path, "", agent, grid={"agent.bonus": [False, True]}, seeds=[1])
    assert scores(spec) == [106, 116]

    edit(tmp_path / "configs/base.py", "100", "200")
    capsys.readouterr()
    assert scores(spec) == [206, 216] and "configs/base.py" in capsys.readouterr().err
