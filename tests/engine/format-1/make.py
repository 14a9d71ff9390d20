"""Made the files beside it, from the root of a checkout of 54dea1e: `python make.py FOLDER`."""

import pickle
import sys
from pathlib import Path

import numpy as np
from tests.trainers.offpolicy import packs as replay
from tests.trainers.ppo import packs as ppo

from trustlab.plugin import Engine, trainer_of
from trustlab.rllib import DQNConfig, PPOConfig
from trustlab.store import checkpoint

folder, observations = Path(sys.argv[1]), np.linspace(-2, 2, 24)
SMALL = {"rollout": 16, "epochs": 2, "minibatch": 16, "lr": 0.01}
RUNS = {
    "sac": (replay.make_run("sac", replay.PENDULUM, 60, hidden=[5, 4]), "fused"),
    "dqn": (replay.make_run("dqn", replay.CARTPOLE, 60, hidden=[5, 4]), "torch"),
    "ppo": (ppo.make_run("Pendulum-v1", 64, **SMALL, hidden=[5, 4]), "torch"),
    "own": (ppo.make_run("CartPole-v1", 64, **SMALL, network="tests.trainers.ppo.mine:Noisy"), "fused"),
}
for name, (run, path) in RUNS.items():
    trainer = trainer_of(run.settings)
    training = trainer.start([run], None, Engine(path))
    (snapshot,) = replay.advance(training, 32)
    algorithm, expected = training.algorithm, {}
    if name != "ppo":  # Adam's first moments, by the names of their weights.
        stack = algorithm.networks.own.stack if name == "own" else algorithm.learner.stack
        for adam in stack.parts["optimizers"].values():
            for network, start in zip(adam.networks, adam._starts, strict=True):
                moments = network.state_of(adam.first[0, start : start + network.flat.shape[1]], 0)
                expected |= {
                    f"{network.name}.{key}": x for key, x in moments.items() if key in network._places
                }
    if name != "own":  # That network is noisy.
        expected["actions"] = trainer.policy(run, snapshot)(
            observations.reshape(-1, algorithm.runner.spaces.width)
        )
    (folder / f"{name}.npz").write_bytes(checkpoint.encode(snapshot))
    np.savez(folder / f"{name}-expected.npz", **expected)

for name, config in (
    ("dqn", DQNConfig().training(warmup=10, buffer=20)),
    ("ppo", PPOConfig().training(**SMALL)),
):
    config.environment("CartPole-v1").training(hidden=[5], steps=80).reporting(
        min_sample_timesteps_per_iteration=40
    )
    algorithm = config.debugging(seed=0).build_algo()
    algorithm.train()
    algorithm.save_to_path(folder / f"rllib-{name}")
    (folder / f"rllib-{name}/weights.pkl").write_bytes(pickle.dumps(algorithm.get_weights()))
