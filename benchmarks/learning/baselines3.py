"""Stable-Baselines3's SAC, TD3 and DQN as functions to sweep. They take trustlab's names for the settings."""

from statistics import fmean

import gymnasium
import numpy as np
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise

NAMES = {
    "lr": "learning_rate",
    "minibatch": "batch_size",
    "buffer": "buffer_size",
    "warmup": "learning_starts",
    "update_every": "train_freq",
    "target_every": "target_update_interval",
    "final_epsilon": "exploration_final_eps",
}


def sac(settings, seed):
    return _train(SAC, settings, seed)


def td3(settings, seed):
    noise = NormalActionNoise(np.zeros(1), np.full(1, settings.pop("action_noise")))
    return _train(TD3, settings | {"action_noise": noise}, seed)


def dqn(settings, seed):
    return _train(DQN, settings, seed)


class _Evaluations(BaseCallback):
    """One deterministic episode every so many steps, inside one `learn`, whose length DQN's ε follows."""

    def __init__(self, env, every):
        super().__init__()
        self.env, self.every, self.reports = env, every, []

    def _on_step(self):
        if self.num_timesteps % self.every == 0:
            value, _ = evaluate_policy(self.model, self.env, n_eval_episodes=1)
            self.reports.append({"steps": self.num_timesteps, "return": value})
        return True


def _train(algorithm, settings, seed):
    env, steps, every = settings.pop("env"), settings.pop("steps"), settings.pop("eval_every")
    network = {"net_arch": settings.pop("hidden")}
    keywords = {NAMES.get(key, key): value for key, value in settings.items()}
    model = algorithm(
        "MlpPolicy", gymnasium.make(**env), seed=seed, device="cpu", policy_kwargs=network, **keywords
    )
    test = Monitor(gymnasium.make(**env))
    test.reset(seed=seed + 2**32)  # Past every seed that trains.
    evaluations = _Evaluations(test, every)
    model.learn(steps, callback=evaluations)
    yield from evaluations.reports
    last = [report["return"] for report in evaluations.reports[-10:]]
    return {"steps": steps, "return": fmean(last), "worst_return": min(last)}
