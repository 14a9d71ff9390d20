import subprocess
import sys

import numpy as np
import pytest

from tests.algorithms.ppo.packs import ADVISOR, make_run, train
from trustlab.engine.policy import Policy
from trustlab.errors import InputError
from trustlab.rllib.module import export

SMALL = {"rollout": 64, "epochs": 2, "lr": 0.02}
RUNS = {
    "advisor": make_run(ADVISOR, 160, 0, "adaptive"),
    "discrete": make_run("CartPole-v1", 128, **SMALL, activation="relu"),
    "continuous": make_run("Pendulum-v1", 128, **SMALL, hidden=[7]),
    "state-dependent": make_run("Pendulum-v1", 128, **SMALL, state_dependent_std=True, activation="elu"),
}

ACT = """
import pathlib, sys
sys.modules["trustlab"] = None
import numpy, torch
from ray.rllib.core.rl_module import RLModule
for folder in pathlib.Path(sys.argv[1]).iterdir():
    module = RLModule.from_checkpoint(folder / "module")
    batch = {"obs": torch.tensor(numpy.load(folder / "observations.npy"))}
    numpy.save(folder / "actions.npy", module.forward_inference(batch)["actions"])
    inputs = module.forward_exploration(batch)["action_dist_inputs"]
    sampled = module.get_exploration_action_dist_cls().from_logits(inputs).sample()
    assert sampled.shape == (len(inputs), *module.action_space.shape)
"""


@pytest.mark.slow
def test_stock_rllib_loads_an_export_without_trustlab_and_acts_as_the_policy_does(tmp_path):
    expected = {}
    for name, run in RUNS.items():
        (snapshot,) = train([run])
        policy = Policy(run.settings, snapshot)
        scales = np.geomspace(0.01, 100, 200)[:, None]  # Some lie far past the normaliser's clipping.
        observations = np.random.default_rng(0).normal(size=(200, policy.spaces.features)) * scales
        export(run, snapshot, tmp_path / name / "module")
        np.save(tmp_path / name / "observations.npy", observations)
        expected[name] = policy(observations)
        assert len(np.unique(expected[name])) > 1
    subprocess.run([sys.executable, "-c", ACT, tmp_path], check=True)
    for name, actions in expected.items():
        np.testing.assert_allclose(np.load(tmp_path / name / "actions.npy"), actions, atol=1e-5)


def test_a_policy_says_what_it_cannot_do():
    run = RUNS["continuous"]
    policy = Policy(run.settings, train([run])[0])
    with pytest.raises(InputError, match=r"takes observations \[n, 3\], not \(5, 4\)"):
        policy(np.zeros((5, 4)))
    with pytest.raises(InputError, match="continuous"):
        policy.probabilities(np.zeros((5, 3)))
