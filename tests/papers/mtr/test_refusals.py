"""Trust loops that would not do what their spec says."""

import shutil

import pytest

from tests.report.made_up import driven
from tests.store.test_released import RELEASED
from tests.sweeps import stored
from trustlab.errors import InputError, Notice
from trustlab.plugin import installed, trainer_of
from trustlab.sweep.planning.preflight import check_runnable


def spec(**agent):
    return {"name": "s", "env": "Pendulum-v1", "agent": agent, "train": {"steps": 5000}, "seeds": 1}


@pytest.mark.parametrize(("preset", "longest"), [("sd-ppo", 5000), ("sd-sac", 20 * 2048)])
def test_an_interval_longer_than_the_run_is_refused(tmp_path, preset, longest):
    check_runnable(stored(spec(preset=preset, trust={"interval": longest}), tmp_path / "fits"))
    with pytest.raises(InputError, match=rf"agent\.trust\.interval.*at most {longest:,}"):
        check_runnable(stored(spec(preset=preset, trust={"interval": longest + 1}), tmp_path / "too long"))


def test_a_new_sweep_has_one_repair(tmp_path):
    assert installed().presets["repair-ppo"]["trust"] == installed().presets["repair-sac"]["trust"]
    first = {"monitor": "residual", "estimator": "inlier", "regulator": "repair"}
    with pytest.raises(InputError, match="first reward repair"):
        check_runnable(stored(spec(trust=first), tmp_path))


@pytest.mark.filterwarnings("ignore:control keeps the defaults")
def test_a_stored_sweep_keeps_its_long_interval_and_the_first_repairs_policy(tmp_path):
    workspace = shutil.copytree(RELEASED, tmp_path / "workspace")
    sweep = stored(workspace / "control.yaml", workspace)
    run, snapshot = sweep.trained(sweep.arms[1], 0)
    assert run.settings.agent.trust.monitor == "residual"
    assert trainer_of(run.settings).policy(run, snapshot)([[0.0] * 17]).shape == (1, 6)
    with pytest.raises(InputError, match="first reward repair"):
        check_runnable(sweep)
    changes = ["grid={agent.preset: [sd-ppo]}", "agent.trust.interval=999"]
    with pytest.warns(Notice, match="agent.trust.interval"):
        check_runnable(stored(workspace / "control.yaml", workspace, changes))


def test_a_study_passes_over_an_interval_longer_than_its_runs(tmp_path):
    short = spec(preset="sd-ppo", rollout=64, epochs=1, trust={"interval": 64}) | {"train": {"steps": 128}}
    search = {"agent.trust.interval": [64, 128, 129], "sampler": "grid", "finalists": 1, "test_seeds": 2}
    study = driven(tmp_path, short | {"search": search}).read("study.json")
    assert {point["settings"]["agent.trust.interval"] for point in study["points"]} == {64, 128}
    assert "at most 128 samples" in " ".join(study["warnings"])
