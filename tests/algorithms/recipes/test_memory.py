"""Agents that carry a memory from one step of an episode to the next."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from ray.rllib.core.rl_module import RLModule
from torch import nn

from tests.algorithms.offpolicy import packs as replayed
from tests.algorithms.ppo.packs import ADVISOR, assert_identical, make_run, start, train
from tests.sweeps import trained
from trustlab import InputError
from trustlab.algorithms import DQN, Recurrent, unroll
from trustlab.notebook.sweep import StoredPolicy
from trustlab.plugin import trainer_of
from trustlab.rllib import PPOConfig
from trustlab.store.run import checkpoint
from trustlab.sweep.model import _load_pyfunc
from trustlab.tasks.gym import GymTask

SMALL = {"num_envs": 3, "rollout": 8, "minibatch": 16, "epochs": 2, "hidden": [8]}
LEARNING = {"num_envs": 16, "rollout": 8, "minibatch": 64, "epochs": 4, "hidden": [16], "lr": 0.01}
CARTPOLE = {"id": "CartPole-v1", "max_episode_steps": 11}


class Recall(gym.Env):
    """Shows a sign at its first step only, and at its third pays 1 for naming it."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.steps = self.np_random.choice([-1, 1]), 0
        return np.array([self.sign], "f"), {}

    def step(self, action):
        self.steps += 1
        over = self.steps == 3
        return np.zeros(1, "f"), float(over and action == (self.sign > 0)), over, False, {}


gym.register("Recall-v0", Recall)


class Elman(nn.Module):
    memory_size = 6

    def __init__(self, shape, outputs, params):
        super().__init__()
        self.cell, self.last = nn.RNNCell(shape[0], 6), nn.Linear(6, outputs)

    def forward(self, observations, memory):
        memory = self.cell(observations, memory)
        return self.last(memory), memory


class Forgetful(Elman):
    def forward(self, observations, memory):
        return super().forward(observations, memory)[0]


class Summing(DQN):
    """Its memory is the sum of the episode's earlier observations."""

    reads_weights = True

    def build(self):
        super().build()
        self.memory_size = self.spaces.features

    def greedy(self, observations, memory):
        return super().greedy(observations + memory), observations + memory

    def act(self, observations, memory):
        return super().act(observations + memory), observations + memory

    def update(self, batch):
        now, later = batch.observations + batch.memories, batch.successors + batch.successor_memories
        return super().update(batch._replace(observations=now, successors=later))


GRU, LSTM = ({"recurrent": kind, "recurrent_size": 8} for kind in ("gru", "lstm"))
OWN = {"network": f"{__name__}:Elman", "hidden": [64, 64]}


def recalled(step):
    """The last action of an episode for each sign, where `step` acts on observations `[2, 1]`."""
    return [np.asarray(step(np.array([[-1.0], [1.0]]) * (at == 0))).tolist() for at in range(3)][-1]


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_unrolling_gives_the_outputs_and_gradients_of_torchs_cell_stepped_and_reset(kind):
    torch.manual_seed(0)
    layer = Recurrent(kind, 4, 5, before=nn.Linear(3, 4), after=nn.Linear(5, 2))
    inputs, first, ended = torch.randn(7, 6, 3), torch.randn(6, layer.memory_size), torch.rand(7, 6) < 0.3
    stepped, memory = [], first
    for each, end in zip(inputs, ended, strict=True):
        outputs, memory = layer(each, memory)
        stepped.append(outputs)
        memory = memory * ~end[:, None]
    both = torch.stack(stepped), unroll(layer, inputs, first, ended)
    torch.testing.assert_close(
        *([x, *torch.autograd.grad(x.square().sum(), layer.parameters())] for x in both)
    )


@pytest.mark.parametrize("agent", [GRU, LSTM | {"shared_trunk": True}, OWN])
def test_updates_see_the_policy_that_acted_across_ends_and_sequences(agent):
    """With no learning, a ratio of 1 shows that each sequence was unrolled from the right memory."""
    (end,) = train([make_run(CARTPOLE, 72, **SMALL | agent, sequence=4, lr=1e-12)])
    assert max(value for _, value in end.curves["approx_kl"]) < 1e-6 and not end.notes
    fresh = end.state["runner"]["env"]["episodes"] > 1
    assert fresh.all() and end.state["runner"]["memory"].any()


def test_a_rollout_holds_each_steps_memory_which_is_zeros_after_an_end():
    training = start([make_run("Recall-v0", 24, **SMALL | GRU)])
    training.advance(24)
    seen = training.algorithm.runner.experiences
    assert (seen.memories.any(-1)[:, 0, 0] == (np.arange(8) % 3 > 0)).all() and seen.successor_memories.all()
    np.testing.assert_equal(seen.memories[1:3], seen.successor_memories[:2])


@pytest.mark.parametrize(
    ("env", "agent", "path"),
    [
        (CARTPOLE, GRU, "fused"),
        (CARTPOLE, GRU, "torch"),
        (
            {"id": "Pendulum-v1", "max_episode_steps": 11},
            LSTM | {"trust": {"window": 4, "interval": 24}},
            "fused",
        ),
        ({"id": ADVISOR, "last_step": True}, OWN, "fused"),
    ],
)
def test_a_run_is_the_same_alone_in_a_pack_and_resumed_in_the_middle_of_episodes(env, agent, path):
    runs = [make_run(env, 120, seed, **SMALL | agent, eval_every=48) for seed in range(2)]
    trainer_of(runs[0].settings).check(runs[0].settings)
    packed, (half,) = train(runs, path), train(runs[1:], path, until=48)
    stored = checkpoint.decode(checkpoint.encode(half), "half")
    assert stored.state["runner"]["memory"].any()
    assert_identical(train(runs[1:], path, snapshots=[stored])[0], packed[1])


def test_replay_holds_memories_and_an_algorithm_learns_from_them(tmp_path):
    run = replayed.make_run(
        Summing, {"id": "Recall-v0"}, 600, n_step=2, lr=0.02, update_every=1, target_every=20
    )
    trainer = trainer_of(run.settings)
    trainer.check(run.settings)
    (end,), (half,) = replayed.train([run]), replayed.train([run], until=301)
    assert_identical(replayed.train([run], snapshots=[half])[0], end)
    assert trainer.evaluate(run, end, run.settings.env.evaluation())["clean"]["return"] == 1


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    arms = {"gru": {"agent": GRU}, "none": {}}
    spec = {
        "name": "recall",
        "env": "Recall-v0",
        "agent": LEARNING,
        "train": {"steps": 2560},
        "arms": arms,
        "seeds": 1,
    }
    return trained(spec, tmp_path_factory.mktemp("runs"))


def test_only_a_memory_recalls_in_curves_and_final_tests(sweep):
    runs = (sweep.trained(arm, 0) for arm in sweep.arms)
    gru, none = (trainer_of(run.settings).evaluate(run, end, run.evaluation)["clean"] for run, end in runs)
    assert gru["return"] == 1 and none["return"] < 0.7
    assert sweep.trained(sweep.arms[0], 0)[1].curves["return"][-1][1] == 1


def test_a_stored_policy_recalls_once_it_is_reset(sweep):
    policy = StoredPolicy(*sweep.trained(sweep.arms[0], 0))
    with pytest.raises(InputError, match=r"call its reset\(\)"):
        policy([1.0])
    for sign in (1, -1, 1):
        policy.reset()
        assert [policy([x]) for x in (sign, 0, 0)][-1] == (sign > 0)
    policy.reset()
    assert recalled(policy.batch) == [0, 1]
    with pytest.raises(InputError, match="the same episodes"):
        policy([0.0])


def test_an_mlflow_model_hands_its_memory_to_the_caller(sweep):
    model, state = _load_pyfunc(str(sweep.path / "runs" / sweep.arms[0].runs[0].id)), {}

    def step(observations):
        state.update(model.predict({"observations": observations, "memory": state.get("memory")}))
        return state["actions"]

    assert recalled(step) == [0, 1]
    with pytest.raises(InputError, match="has a memory"):
        model.predict(np.zeros((2, 1)))


RECALL = """
import sys
sys.modules["trustlab"] = None
import torch
from ray.rllib.core.rl_module import RLModule
for folder in sys.argv[1:]:
    module = RLModule.from_checkpoint(folder)
    episodes, state = torch.tensor([[[-1.0], [0], [0]], [[1.0], [0], [0]]]), module.get_initial_state()
    whole = module.forward_inference({"obs": episodes, "state_in": state})["actions"]
    for at in range(3):
        outputs = module.forward_inference({"obs": episodes[:, at], "state_in": state})
        assert torch.equal(outputs["actions"], whole[:, at])
        state = outputs["state_out"]
    assert module.is_stateful() and whole[:, -1].tolist() == [0, 1]
"""


@pytest.mark.slow
def test_exports_are_stateful_modules_that_recall_without_trustlab(sweep, tmp_path):
    own = replayed.make_run(Summing, {"id": "Recall-v0"}, 600, lr=0.02, update_every=1, target_every=20)
    runs = sweep.trained(sweep.arms[0], 0), (own, *replayed.train([own]))
    folders = [trainer_of(each[0].settings).export(*each, tmp_path / str(at)) for at, each in enumerate(runs)]
    subprocess.run([sys.executable, "-c", RECALL, *folders], check=True)


def test_rllibs_own_keys_give_a_memory_which_its_checkpoints_keep(tmp_path):
    config = PPOConfig().environment("Recall-v0").training(steps=96, **SMALL).debugging(seed=0)
    algorithm = config.rl_module(
        model_config={"use_lstm": True, "lstm_cell_size": 5, "max_seq_len": 4}
    ).build_algo()
    algorithm.train()
    restored = type(algorithm).from_checkpoint(algorithm.save_to_path(tmp_path))
    for each in (algorithm, restored):
        each.train()
    np.testing.assert_equal(restored.get_weights(), algorithm.get_weights())
    assert restored.evaluate()["return"] == algorithm.evaluate()["return"]
    module = RLModule.from_checkpoint(tmp_path / "learner_group/learner/rl_module/default_policy")
    batch = {"obs": torch.ones(2, 3, 1), "state_in": module.get_initial_state()}
    assert module.compute_values(batch).shape == (2, 3) and batch["state_in"]["memory"].shape == (20,)
    with pytest.raises(ValueError, match="state_in"):
        module.forward_inference({"obs": torch.ones(2, 1)})


def test_a_video_begins_its_episode_with_no_memory():
    run = make_run(CARTPOLE, 24, **SMALL | GRU)
    policy = trainer_of(run.settings).policy(run, *train([run]))
    first, second = ([*GymTask().film(policy, run, 0)[0]] for _ in range(2))
    assert len(first) > 5 and np.array_equal(first, second)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (GRU | {"rollout": 37}, r"set agent.sequence to a length that divides agent.rollout \(37\)"),
        (GRU | {"sequence": 3}, "divides agent.rollout"),
        ({"sequence": 4}, "is for an agent with a memory"),
        ({"recurrent_size": 4}, "is for agent.recurrent"),
        (OWN | GRU, "agent.recurrent is for the built-in network"),
        (OWN | {"network": f"{__name__}:Forgetful"}, r"its outputs and then one tensor \[3, 6\]"),
    ],
)
def test_what_cannot_work_is_refused_before_training(agent, message):
    settings = make_run(CARTPOLE, 48, **SMALL | agent).settings
    with pytest.raises(InputError, match=message):
        trainer_of(settings).check(settings)


def test_a_task_that_never_resets_a_policy_is_refused_a_memory(monkeypatch):
    monkeypatch.setattr(GymTask, "evaluate", lambda self, policy, *_: policy(np.zeros((1, 4))))
    settings = make_run(CARTPOLE, 48, **SMALL | GRU).settings
    with pytest.raises(InputError, match="begin_episodes"):
        trainer_of(settings).check(settings)
