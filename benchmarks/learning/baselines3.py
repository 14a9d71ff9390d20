"""Stable-Baselines3's side of the learning comparison, with the RL Zoo's settings for each task.

To save time, networks are 2×64 but for DQN's on CartPole, TD3's warm-up is 1,000 steps, and on Acrobot DQN
updates at every fourth step.
"""

import numpy as np
import torch
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.learning import EPISODES

ALGORITHMS = {"ppo": PPO, "dqn": DQN, "sac": SAC, "td3": TD3}
ZOO = {
    ("ppo", "CartPole-v1"): {
        "n_envs": 8,
        "n_steps": 32,
        "batch_size": 256,
        "gae_lambda": 0.8,
        "gamma": 0.98,
        "n_epochs": 20,
        "learning_rate": lambda left: 1e-3 * left,
        "clip_range": lambda left: 0.2 * left,
    },
    ("ppo", "Acrobot-v1"): {
        "normalize": True,
        "n_envs": 16,
        "n_steps": 256,
        "gae_lambda": 0.94,
        "n_epochs": 4,
    },
    ("dqn", "CartPole-v1"): {
        "net_arch": [256, 256],
        "learning_rate": 2.3e-3,
        "batch_size": 64,
        "buffer_size": 100_000,
        "learning_starts": 1000,
        "target_update_interval": 10,
        "train_freq": 256,
        "gradient_steps": 128,
        "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04,
    },
    ("dqn", "Acrobot-v1"): {
        "learning_rate": 6.3e-4,
        "batch_size": 128,
        "buffer_size": 50_000,
        "learning_starts": 0,
        "target_update_interval": 250,
        "train_freq": 4,
        "exploration_fraction": 0.12,
        "exploration_final_eps": 0.1,
    },
    ("sac", "Pendulum-v1"): {"learning_rate": 1e-3},
    ("td3", "Pendulum-v1"): {
        "gamma": 0.98,
        "learning_starts": 1000,
        "action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.1)),
    },
}


class _Evaluations(BaseCallback):
    """Evaluates inside one `learn`, whose length the schedules follow."""

    def __init__(self, test, at):
        super().__init__()
        self.test, self.at, self.returns = test, at, []

    def evaluate(self):
        self.returns.append(float(evaluate_policy(self.model, self.test, n_eval_episodes=EPISODES)[0]))

    def _on_step(self):
        if self.num_timesteps in self.at:
            self.evaluate()
        return True


def train(preset, task, steps, seed):
    """The policy's mean return after each quarter of the steps."""
    # Neither these nor the fused Adam change what is computed, only how long it takes.
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    adam = {"fused": True} | ({"eps": 1e-5} if preset == "ppo" else {})
    settings = dict(ZOO[preset, task])
    settings["policy_kwargs"] = {"net_arch": settings.pop("net_arch", [64, 64]), "optimizer_kwargs": adam}
    env = make_vec_env(task, settings.pop("n_envs", 1))
    test = make_vec_env(task, EPISODES, seed=10_000 + EPISODES * seed)
    if settings.pop("normalize", False):
        env, test = VecNormalize(env), VecNormalize(test, training=False)
        test.obs_rms = env.obs_rms
    model = ALGORITHMS[preset]("MlpPolicy", env, seed=seed, device="cpu", **settings)
    evaluations = _Evaluations(test, at={steps * quarter // 4 for quarter in (1, 2, 3)})
    model.learn(steps, callback=evaluations)
    evaluations.evaluate()
    return evaluations.returns
