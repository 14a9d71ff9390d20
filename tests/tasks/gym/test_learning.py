"""From a spec to a loaded policy, on tasks whose best return is 10 and that refuse any action not theirs."""

import importlib

import numpy as np
import pytest
from gymnasium.spaces import flatten

from tests.sweeps import trained
from trustlab.plugin import trainer_of

pytestmark = pytest.mark.slow
AGENT = {"preset": "ppo", "num_envs": 4, "rollout": 64, "lr": 1e-3}


def spec(env, steps=4096, **agent):
    return {"name": "cue", "env": env, "agent": AGENT | agent, "train": {"steps": steps}, "seeds": 2}


def returns(sweep):
    return sweep.results[sweep.results.metric == "return"].value.tolist()


def loaded_policies(sweep, folder):
    """The first run's, as MLflow and as RLlib load it."""
    import torch
    import tree
    from ray.rllib.core.rl_module import RLModule

    from trustlab.sweep.model import _load_pyfunc

    run = sweep.arms[0].runs[0]
    exported = trainer_of(run.settings).export(run, sweep.runs.snapshot(run.id), folder / "exported")
    module = RLModule.from_checkpoint(exported)

    def infer(rows):
        return tree.map_structure(
            np.asarray, module.forward_inference({"obs": torch.tensor(rows)})["actions"]
        )

    model = _load_pyfunc(str(sweep.path / "runs" / run.id))
    return [
        lambda flat, act=act: tree.map_structure(lambda part: part[0], act(flat[None]))
        for act in (model.predict, infer)
    ]


def episode(env, policy, flat=lambda env, observation: flatten(env.observation_space, observation)):
    (observation, _), total = env.reset(seed=0), 0
    for _ in range(10):
        observation, reward, *_ = env.step(policy(flat(env, observation)))
        total += reward
    return total


@pytest.mark.parametrize("actions", ["MultiDiscrete", "MultiBinary", "Tuple", "Dict"])
def test_compound_actions_are_learnt_and_loaded_policies_give_the_environments_own(tmp_path, actions):
    sweep = trained(spec({"id": "cue_tasks:Cue", "actions": actions}), tmp_path)
    assert returns(sweep) == [10, 10]
    env = importlib.import_module("cue_tasks").Cue(actions)
    assert [episode(env, policy) for policy in loaded_policies(sweep, tmp_path)] == [10, 10]


def test_blackjack_trains_to_beat_any_fixed_action(tmp_path):
    """Always sticking returns about -0.18 and the best play about -0.04; the error here is 0.02."""
    sweep = trained(spec({"id": "Blackjack-v1"}, 16_384) | {"eval": {"episodes": 2500}, "seeds": 1}, tmp_path)
    assert returns(sweep)[0] > -0.12


@pytest.mark.parametrize("way", ["info", "method", "observation"])
def test_no_illegal_action_is_taken_in_training_in_evaluation_or_once_loaded(tmp_path, way):
    sweep = trained(spec({"id": "cue_tasks:Masked", "way": way}), tmp_path)
    assert returns(sweep) == [10, 10]
    env = importlib.import_module("cue_tasks").Masked(way)
    for policy in loaded_policies(sweep, tmp_path):
        assert episode(env, policy, lambda env, _: np.append(2.0 * env.up - 1, env.legal)) == 10


def test_far_off_box_is_learnt_by_the_stock_preset(tmp_path):
    env = {"id": "cue_tasks:Cue", "actions": "far"}
    sweep = trained(spec(env, 100_000) | {"agent": {"preset": "ppo"}, "seeds": 1}, tmp_path)
    assert returns(sweep)[0] > 9.5
    far = importlib.import_module("cue_tasks").Cue("far")
    assert min(episode(far, policy) for policy in loaded_policies(sweep, tmp_path)) > 9.5
