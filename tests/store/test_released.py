"""What a release stored opens and resumes. The files under `format-1` are never written again."""

import json
import pkgutil
import shutil
from pathlib import Path

import pandas as pd
import pytest
from pydantic import TypeAdapter

import trustlab
from tests.sweeps import stored
from trustlab.plugin import Formerly, installed
from trustlab.plugin.defaults import Defaults, models_in
from trustlab.spec.resolve import section_models
from trustlab.store.sweep import Sweep
from trustlab.sweep.outputs import rebuild
from trustlab.sweep.planning.jobs import missing
from trustlab.sweep.worker.pack import train_here

RELEASED = Path(__file__).with_name("format-1")
SWEEPS = ["advisor", "control"]


@pytest.fixture
def workspace(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "workspace")


def defaults(model, prefix):
    for name, field in model.model_fields.items():
        nested = list(models_in(field.annotation))
        for inner in nested:
            yield from defaults(inner, f"{prefix}.{name}")
        if not field.is_required() and not isinstance(field.default, tuple(nested)):
            default = next(
                (mark.value for mark in field.metadata if isinstance(mark, Formerly)), field.default
            )
            yield f"{prefix}.{name}", TypeAdapter(object).dump_python(default, mode="json")


def present_defaults():
    models = [model for section in section_models().values() for model in section]
    found = {key: value for model in models for key, value in defaults(model, model.__name__)}
    return json.loads(
        json.dumps(found | {f"preset {name}": keys for name, keys in installed().presets.items()})
    )


def test_a_sweep_in_format_1_has_the_defaults_and_presets_of_its_time():
    with Defaults().applied():
        released, present = json.loads((RELEASED / "defaults.json").read_text()), present_defaults()
    assert {key: present.get(key) for key in released} == released


@pytest.mark.parametrize("name", SWEEPS)
def test_it_opens_with_the_results_that_it_had(workspace, name):
    had = pd.read_csv(workspace / name / "results.csv", dtype={"value": str}).astype({"value": float})
    sweep = trustlab.load(name, workspace)
    pd.testing.assert_frame_equal(sweep.results, had, check_exact=True)
    rebuild(Sweep.open(workspace, name))
    assert (workspace / name / "report.html").exists()


@pytest.mark.parametrize("name", SWEEPS)
def test_its_spec_finds_its_runs_and_goes_on_from_their_checkpoints(workspace, name):
    sweep = stored(workspace / f"{name}.yaml", workspace)
    jobs, finished = missing(sweep), sweep.results
    assert {job.run.seed for job in jobs} == {1} and all(job.reached > 0 for job in jobs)
    for job in jobs:  # A mark that survives only in a run that really goes on from here.
        snapshot = sweep.runs.snapshot(job.run.id)
        snapshot.curves["entropy"][0] = (1, 12345.0)
        sweep.runs.save(job.run.id, sweep.record(job.run), snapshot)
    failed = train_here(sweep)
    assert len(failed) == (name == "control") and all("first reward repair" in why for why in failed.values())
    assert sweep.counts["done"] == 2 * len(sweep.arms) - len(failed)
    assert all(sweep.runs.curves(job.run.id)["entropy"][0][1] == 12345 for job in jobs)
    assert sweep.results[sweep.results.seed == 0].reset_index(drop=True).equals(finished)


@pytest.mark.parametrize(
    "path",
    [
        "trustlab.envs.corruptions:CorruptRewards",
        "trustlab.envs.advisor.single:AdvisorEnv",
        "trustlab.streams:stream",
        "trustlab.sweep.model:_load_pyfunc",
        *(
            f"trustlab.mtr.parts:{name}"
            for name in ("Monitor", "Estimator", "Regulator", "Regulation", "Context", "Experience")
        ),
    ],
)
def test_the_import_paths_that_it_showed_still_work(path):
    assert callable(pkgutil.resolve_name(path))
