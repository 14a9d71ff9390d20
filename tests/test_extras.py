"""A missing extra names the command that installs it."""

import re
import sys
import tomllib
from pathlib import Path

import pytest

import trustlab
from tests.sweeps import ADVISOR
from trustlab.extras import EXTRAS
from trustlab.papers.advisor.recording import record
from trustlab.papers.mtr.experiments import labels

STUDY = ADVISOR | {"search": {"agent.lr": [1e-4, 1e-3], "storage": "postgresql://localhost/none"}}


def declared_extras():
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
    return project["optional-dependencies"]


def test_the_messages_name_the_requirements_that_the_package_declares():
    declared = {name: needs for name, needs in declared_extras().items() if name != "dev"}
    assert declared == {name: requirements for name, (_, *requirements) in EXTRAS.items()}


def test_every_released_extra_can_still_be_asked_for():
    assert {"dashboard", "digits", "metaworld", "models", "postgres"} <= declared_extras().keys()


def without(extra, monkeypatch):
    module, requirement = EXTRAS[extra]
    monkeypatch.setitem(sys.modules, module, None)
    return pytest.raises(trustlab.InputError, match=re.escape(f'pip install "{requirement}"'))


@pytest.mark.parametrize(
    ("extra", "spec"), [("metaworld", "mtr-push"), ("digits", "mtr-lock-in"), ("postgres", STUDY)]
)
def test_a_sweep_is_refused_before_it_trains(extra, spec, monkeypatch, tmp_path):
    labels._digits.cache_clear()
    with without(extra, monkeypatch):
        trustlab.run(spec, tmp_path)


def test_a_tracking_store_in_postgresql_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://localhost/none")
    with without("postgres", monkeypatch):
        trustlab.run(ADVISOR, tmp_path)


def test_recording_a_local_model_is_refused(monkeypatch, tmp_path):
    with without("models", monkeypatch):
        record(["google/flan-t5-small"], tmp_path / "answers.csv", 1)
    assert not list(tmp_path.iterdir())
