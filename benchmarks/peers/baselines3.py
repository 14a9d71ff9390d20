"""Stable-Baselines3's PPO, on `advisor`, `cheetah` or a classic-control task."""

import sys
import warnings

import gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks.peers import task
from benchmarks.peers.lookup import Lookup
from benchmarks.timing import serve


def on_advisor() -> PPO:
    return PPO(
        "MlpPolicy",
        DummyVecEnv([Lookup] * task.COPIES),
        learning_rate=task.LR,
        n_steps=task.ROLLOUT,
        batch_size=task.MINIBATCH,
        n_epochs=task.EPOCHS,
        gamma=task.GAMMA,
        ent_coef=task.ENTROPY_WEIGHT,
        device="cpu",
        seed=0,
    )


def on_cheetah() -> PPO:
    """Its defaults are the standard settings for MuJoCo, as ours are."""
    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make("HalfCheetah-v4")]))
    return PPO("MlpPolicy", env, device="cpu", seed=0)


def on_control(name: str) -> PPO:
    return PPO(
        "MlpPolicy",
        DummyVecEnv([lambda: gymnasium.make(name)] * task.CONTROL_COPIES),
        learning_rate=task.CONTROL_LR,
        n_steps=task.CONTROL_ROLLOUT,
        batch_size=task.CONTROL_MINIBATCH,
        n_epochs=task.EPOCHS,
        ent_coef=task.ENTROPY_WEIGHT,
        device="cpu",
        seed=0,
    )


def main(name: str) -> None:
    with warnings.catch_warnings(record=True):  # Of the short last minibatch, and that there is a v5.
        model = {"advisor": on_advisor, "cheetah": on_cheetah}.get(name, lambda: on_control(name))()
    steps = 16 * task.BATCH if name == "advisor" else 2048

    def work() -> int:
        before = model.num_timesteps
        model.learn(steps, reset_num_timesteps=False)
        return model.num_timesteps - before

    serve(work)


if __name__ == "__main__":
    main(sys.argv[1])
