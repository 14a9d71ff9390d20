"""PPO with a memory and with convolutions, against Stable-Baselines3 on the same networks and settings."""

from collections.abc import Callable

import numpy as np
import torch
from minatar.gym import BaseEnv
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from benchmarks import packs
from benchmarks.timing import ROOT, Slice, figure, race, spread, table, timed
from trustlab.spec.load import load
from trustlab.tasks.gym.environment.factory import make_env


def ours(spec: str, arm: str | None, runs: int, updates: int) -> Slice:
    """An arm of one of the project's sweeps, as it begins."""
    arms = load(
        ROOT / spec, [f"seeds={runs}", f"agent.eval_every={packs.ENDLESS}", f"train.steps={packs.ENDLESS}"]
    ).arms
    chosen = next(each for each in arms if arm in (None, each.name))
    return packs.training(chosen.runs, "fused", updates * chosen.settings.agent.batch)


def learning(model: PPO, updates: int) -> Slice:
    def work() -> int:
        before = model.num_timesteps
        model.learn(updates * model.n_steps * model.n_envs, reset_num_timesteps=False)
        return model.num_timesteps - before

    return timed(work)


def show(contenders: dict[str, Slice], repeats: int, ratios: dict[str, Callable]) -> None:
    times = race(contenders, repeats)
    rows = (
        [name, figure(1 / np.median(own)), *(spread(f(times, own), "×") for f in ratios.values())]
        for name, own in times.items()
    )
    table(["", "Steps a CPU-s", *ratios], rows)


def recurrent(repeats: int, jax_python: str | None) -> None:
    """LSTMs on CartPole without velocities."""
    spec, arm = "tuning/memory-control.yaml", "cartpole recurrent=lstm"
    task = next(each for each in load(ROOT / spec).arms if each.name == arm).settings.env
    network = {"lstm_hidden_size": 64, "net_arch": {"pi": [64], "vf": [64]}, "activation_fn": nn.ReLU}
    settings = {
        "n_steps": 32,
        "batch_size": 256,
        "n_epochs": 20,
        "gamma": 0.98,
        "gae_lambda": 0.8,
        "learning_rate": 1e-3,
    }
    env = VecNormalize(make_vec_env(lambda: make_env(task), 8))
    theirs = RecurrentPPO("MlpLstmPolicy", env, policy_kwargs=network, device="cpu", seed=0, **settings)
    contenders = {"trustlab, 1 run": ours(spec, arm, 1, 16), "trustlab, 32 runs": ours(spec, arm, 32, 1)}
    show(
        contenders | {"sb3-contrib": learning(theirs, 2)},
        repeats,
        {"Speed over sb3-contrib": lambda times, own: times["sb3-contrib"] / own},
    )


def breakout() -> BaseEnv:
    return BaseEnv("breakout", use_minimal_action_set=True)


class Trunk(BaseFeaturesExtractor):
    def __init__(self, space=None) -> None:
        super().__init__(space, 128)
        self.layers = nn.Sequential(
            nn.Conv2d(4, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(1024, 128), nn.ReLU()
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images.permute(0, 3, 1, 2))


def bare(copies: int, rollout: int, epochs: int, minibatch: int) -> Slice:
    """Only the environment's steps, and the layers' passes in torch: no loss, no optimiser, no copying."""
    envs, network = [breakout() for _ in range(copies)], nn.Sequential(Trunk(), nn.Linear(128, 4))
    images = torch.tensor(np.array([env.reset(seed=at)[0] for at, env in enumerate(envs)])).float()
    drawn, actions = (
        images.repeat(minibatch // copies, 1, 1, 1),
        np.random.default_rng(0).integers(3, size=(rollout, copies)),
    )

    def work() -> int:
        for chosen in actions.tolist():
            with torch.no_grad():
                network(images)
            for env, action in zip(envs, chosen, strict=True):
                if env.step(action)[2]:
                    env.reset()
        for _ in range(epochs * copies * rollout // minibatch):
            torch.autograd.grad(network(drawn).sum(), [*network.parameters()])
        return copies * rollout

    return timed(lambda: sum(work() for _ in range(4)))


def pixels(repeats: int, jax_python: str | None) -> None:
    """A shared convolutional network on MinAtar's Breakout."""
    spec, network = "examples/pixels/sweep.yaml", {"features_extractor_class": Trunk, "net_arch": []}
    settings = {"n_steps": 64, "n_epochs": 4, "batch_size": 256, "learning_rate": 1e-3, "ent_coef": 0.01}
    env = VecNormalize(make_vec_env(breakout, 16), norm_obs=False)
    theirs = PPO("MlpPolicy", env, policy_kwargs=network, device="cpu", seed=0, **settings)
    contenders = {
        "trustlab, 1 run": ours(spec, None, 1, 4),
        "Bare": bare(16, 64, 4, 256),
        "Stable-Baselines3": learning(theirs, 4),
    }
    ratios = {
        "Time over bare": lambda times, own: own / times["Bare"],
        "Speed over Stable-Baselines3": lambda times, own: times["Stable-Baselines3"] / own,
    }
    show(contenders, repeats, ratios)
