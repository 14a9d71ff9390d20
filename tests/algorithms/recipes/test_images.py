"""Convolutions, shared trunks, and frames kept as bytes."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from tests.algorithms.offpolicy import packs as replayed
from tests.algorithms.ppo.packs import ADVISOR, assert_identical, make_run, train
from trustlab import InputError
from trustlab.algorithms.layers import Convolutions
from trustlab.plugin import Spaces, trainer_of
from trustlab.spec.load import load

PPO = {"num_envs": 8, "rollout": 8, "minibatch": 32, "epochs": 4, "hidden": [16], "lr": 0.005}
REPLAY = {"hidden": [16], "minibatch": 16, "lr": 0.005, "update_every": 1}


class Spot(gym.Env):
    """One step. It pays for saying whether a bright spot is in the first channel or in the second."""

    def __init__(self, continuous=False, brightness=255):
        self.observation_space, self.brightness = Box(0, 255, (5, 6, 2), np.uint8), brightness
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        image, spot = (
            np.zeros((5, 6, 2), type(self.brightness)),
            self.np_random.integers([1, 1, 0], [4, 5, 2]),
        )
        image[tuple(spot)], self.channel = self.brightness, spot[2]
        return image, {}

    def step(self, action):
        return np.zeros((5, 6, 2), np.uint8), float((np.sum(action) > 0) == self.channel), True, False, {}


gym.register("Spot-v0", Spot, disable_env_checker=True)
SPOT, AIMED = {"id": "Spot-v0"}, {"id": "Spot-v0", "continuous": True}


def new_run(env, steps, seed=0, **agent):
    """With today's defaults."""
    return (
        load({"name": "new", "env": env, "agent": agent, "train": {"steps": steps}, "seeds": [seed]})
        .arms[0]
        .runs[0]
    )


@pytest.mark.parametrize(
    ("shape", "dtype", "image"),
    [
        ((10, 10, 4), bool, (1, 10, 10, 4)),
        ((10, 10, 10), bool, (1, 10, 10, 10)),
        ((4, 84, 84), np.uint8, (4, 84, 84, 1)),
        ((4, 64, 48, 3), np.float32, (4, 64, 48, 3)),
        ((84, 84), np.uint8, (1, 84, 84, 1)),
        ((8, 17), np.float32, None),
        ((3, 3, 2), np.uint8, None),
        ((128,), np.uint8, None),
    ],
)
def test_an_images_sides_are_found_wherever_its_channels_are(shape, dtype, image):
    assert Spaces.describe(Box(0, 1, shape, dtype), Discrete(2)).image == image


def test_convolutions_are_torchs_on_the_images_own_axes_and_pass_further_columns_on():
    layers, images, more = (
        Convolutions((2, 7, 6, 3), [(4, 3, 2)]),
        torch.randn(5, 2, 7, 6, 3),
        torch.randn(5, 2),
    )
    maps = layers.layers(images.permute(0, 1, 4, 2, 3).flatten(1, 2)).permute(0, 2, 3, 1).flatten(1)
    torch.testing.assert_close(layers(torch.cat([images.flatten(1), more], 1)), torch.cat([maps, more], 1))
    assert layers.outputs == maps.shape[1]


@pytest.mark.parametrize(
    ("env", "steps", "agent"),
    [
        (SPOT, 1280, PPO | {"preset": "ppo", "shared_trunk": True}),
        (SPOT, 1280, PPO | {"preset": "ppo", "recurrent": "gru", "recurrent_size": 8}),
        (SPOT, 300, REPLAY | {"preset": "dqn", "warmup": 50}),
        (AIMED, 400, REPLAY | {"preset": "sac", "warmup": 50, "shared_trunk": True, "initial_alpha": 0.1}),
        pytest.param(AIMED, 1700, {"preset": "td3"}, marks=pytest.mark.slow),
    ],
)
def test_every_preset_learns_from_images_with_convolutions_that_no_key_asks_for(env, steps, agent):
    run = new_run(env, steps, **agent)
    trainer, (end,) = trainer_of(run.settings), replayed.train([run])
    weights = [x.shape for network in end.state["policy"]["networks"].values() for x in network.values()]
    assert (16, 2, 3, 3) in weights and end.state["policy"]["observations"] is None and not end.notes
    assert trainer.evaluate(run, end, run.settings.env.evaluation())["clean"]["return"] > 0.9


def test_a_sweep_from_before_convolutions_goes_on_without_them():
    (end,) = train([make_run(SPOT, 64, **PPO)])
    assert "parameters" in end.state["policy"] and end.state["policy"]["observations"]


def test_frames_are_kept_and_stored_as_bytes_and_a_run_is_the_same_resumed_and_in_a_pack(tmp_path):
    runs = [
        new_run(AIMED, 60, seed, **REPLAY, preset="td3", warmup=20, shared_trunk=True) for seed in range(2)
    ]
    packed = replayed.train(runs)
    (half,) = replayed.train(runs[1:], until=40)
    (piece,) = half.state["replay"]["whole"]
    assert {piece[key].dtype.name for key in ("observations", "lasts", "next")} == {"uint8"}
    assert piece["observations"].max() == 255 and piece["rows"].shape[-1] == 2
    assert_identical(replayed.train(runs[1:], snapshots=[half])[0], packed[1])


def test_frames_that_are_not_the_bytes_that_their_space_says_are_never_rounded():
    with pytest.raises(InputError, match="says that it gives bytes"):
        replayed.train([new_run(SPOT | {"brightness": 0.5}, 60, preset="dqn", warmup=20)])


def test_a_shared_trunk_is_one_network_whose_value_layer_has_the_critics_rate():
    run = make_run(ADVISOR, 320, 0, "adaptive", shared_trunk=True, lr=1e-12)
    first, last = (train([run], until=until)[0].state["policy"]["networks"] for until in (160, 320))
    moved = {key for key, x in last["actor"].items() if abs(x - first["actor"][key]).max() > 1e-8}
    assert "critic" not in last and moved == {"4.1.weight", "4.1.bias"}


ACT = """
import sys
sys.modules["trustlab"] = None
import numpy, torch
from ray.rllib.core.rl_module import RLModule
for folder in sys.argv[1:]:
    images, actions = numpy.load(f"{folder}.npz").values()
    found = RLModule.from_checkpoint(folder).forward_inference({"obs": torch.tensor(images)})["actions"]
    numpy.testing.assert_allclose(found, actions, atol=1e-5)
"""


@pytest.mark.slow
def test_exports_take_images_without_trustlab(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(9, 5, 6, 2), dtype=np.uint8)
    agents = {"ppo": PPO, "sac": REPLAY | {"warmup": 20}}
    for name, agent in agents.items():
        run = new_run(AIMED, 64, preset=name, shared_trunk=True, **agent)
        trainer, (end,) = trainer_of(run.settings), replayed.train([run])
        np.savez(trainer.export(run, end, tmp_path / name), images, trainer.policy(run, end)(images))
    subprocess.run([sys.executable, "-c", ACT, *(tmp_path / name for name in agents)], check=True)


@pytest.mark.parametrize(
    ("env", "agent", "message"),
    [
        ("CartPole-v1", {"convolutions": [[8, 3, 1]]}, r"is for images, and an observation is \[4\]"),
        (SPOT, {"convolutions": [[8, 3, 2], [8, 3, 1]]}, "leave nothing of an image"),
        ("Pendulum-v1", {"preset": "sac", "shared_trunk": True}, "shares convolutions"),
        (SPOT, {"preset": "dqn", "shared_trunk": True}, "shared_trunk"),
    ],
)
def test_what_cannot_work_is_refused_before_training(env, agent, message):
    with pytest.raises(InputError, match=message):
        settings = new_run(env, 5000, **agent).settings
        trainer_of(settings).check(settings)
