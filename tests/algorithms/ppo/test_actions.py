"""Every kind of action is learned, on a task whose best return is 10."""

import numpy as np
import pytest
import torch

from tests.algorithms.ppo.mine import Cue
from tests.algorithms.ppo.packs import PATHS, assert_identical, make_run, start, train, vector
from trustlab.plugin import Engine
from trustlab.rllib.module import module_of
from trustlab.trainers.packed import PPOTrainer

QUICK = {"num_envs": 8, "rollout": 20, "epochs": 4, "minibatch": 80, "lr": 0.01, "gamma": 0, "hidden": [16]}
KINDS = ["several", "binary", "dict", "mixed", "masked", "far"]
NETWORK = {"network": "tests.algorithms.ppo.mine:normed", "hidden": [64, 64]}


def run_on(actions, steps, seed=0, **agent):
    env = {"id": "tests.algorithms.ppo.mine:Cue", "actions": actions, "action_mask": actions == "masked"}
    return make_run(env, steps, seed, **QUICK | agent, scale_actions=actions == "far")


def first_of(actions):
    if isinstance(actions, dict):
        return {key: first_of(part) for key, part in actions.items()}
    return tuple(map(first_of, actions)) if isinstance(actions, tuple) else actions[0].numpy()


@pytest.mark.slow
@pytest.mark.parametrize(("path", "agent"), [("fused", {}), ("graph", {}), ("fused", NETWORK)])
@pytest.mark.parametrize("actions", KINDS)
def test_the_best_return_is_learned_and_the_exported_policy_earns_it(actions, path, agent):
    """The environment refuses any action that is illegal or outside its space."""
    run = run_on(actions, 3200, **agent)
    (snapshot,) = train([run], path)
    assert snapshot.curves["return"][-1][1] > 9.5
    module, returns = module_of(PPOTrainer().policy(run, snapshot)), []
    for forward in (module.forward_inference, module.forward_exploration):
        env, total = Cue(actions), 0
        observation, info = env.reset(seed=1)
        for _ in range(10):
            outputs = forward(
                {"obs": torch.tensor(np.append(observation, info.get("action_mask", [])))[None]}
            )
            if "actions" not in outputs:
                drawn = (
                    module.get_exploration_action_dist_cls()
                    .from_logits(outputs["action_dist_inputs"])
                    .sample()
                )
                outputs["actions"] = drawn.clamp(0, 100)
            observation, reward, _, _, info = env.step(first_of(outputs["actions"]))
            total += reward
        returns.append(total)
    assert returns[0] > 9.5 and returns[1] > 6


@pytest.mark.parametrize("actions", KINDS)
@pytest.mark.parametrize("path", PATHS)
def test_no_path_depends_on_the_pack(actions, path):
    runs = [run_on(actions, 320, seed, entropy_weight=0.1, state_dependent_std=True) for seed in range(2)]
    assert_identical(
        train(runs[1:], path, snapshots=train(runs[1:], path, until=160))[0], train(runs, path)[1]
    )


@pytest.mark.parametrize("actions", KINDS)
def test_the_fused_kernel_learns_from_a_rollout_what_the_algorithm_does(actions):
    runs = [run_on(actions, 320, entropy_weight=0.1, state_dependent_std=actions == "mixed", lr=1e-3)]
    fused, others = start(runs), [start(runs, path) for path in ("graph", "torch")]
    first, learn = vector(fused.snapshot(0)), fused.algorithm.agents.learn

    def for_all(*arguments):
        for each in others:
            yield from each.algorithm.agents.learn(*arguments)
        yield from learn(*arguments)

    fused.algorithm.agents.learn = for_all
    fused.algorithm.advance(320, pause=False)
    assert abs(vector(fused.snapshot(0)) - first).max() > 1e-3
    for each in others:
        np.testing.assert_allclose(vector(each.snapshot(0)), vector(fused.snapshot(0)), atol=1e-5)


@pytest.mark.parametrize("path", PATHS)
def test_a_diverged_run_takes_no_illegal_action_while_its_pack_goes_on(path):
    runs = [run_on("masked", 800, lr=lr, eval_every=160) for lr in (1e38, 0.01)]
    assert [snapshot.diverged for snapshot in train(runs, path)] == [True, False]


@pytest.mark.parametrize("actions", KINDS)
def test_the_cost_of_a_run_is_foreseen_with_legal_actions_alone(actions):
    for run in (run_on(actions, 1), run_on(actions, 1, **NETWORK)):
        assert (
            0 < PPOTrainer().seconds_a_step(run, Engine()) < np.inf
            and 1e4 < PPOTrainer().bytes_a_run(run) < 1e7
        )


@pytest.mark.parametrize(("actions", "agent"), [*((kind, {}) for kind in KINDS), ("plain", NETWORK)])
def test_any_run_can_be_audited_and_trains_as_it_would_have(actions, agent):
    plain, audited = train([run_on(actions, 480, trust=trust, **agent) for trust in (None, "audit")])
    np.testing.assert_equal(audited.state["policy"], plain.state["policy"])
    assert audited.state["trust"]["ledger"]["shares"] == {"suspect_share": [0, 480]}
