"""Stable-Baselines3's PPO as a function that trustlab can sweep. Needs `pip install stable-baselines3`."""

from statistics import fmean

import gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor


def train(settings, seed):
    """`settings` has the spec's `agent` keys, and also `env` and `steps`."""
    env, steps = settings.pop("env"), settings.pop("steps")
    every = settings.pop("eval_every", 10_000)
    model = PPO("MlpPolicy", gymnasium.make(**env), seed=seed, device="cpu", **settings)
    test = Monitor(gymnasium.make(**env))
    test.reset(seed=seed + 2**32)  # Past every seed that trains.

    returns = []
    while model.num_timesteps < steps:
        model.learn(min(every * (len(returns) + 1), steps) - model.num_timesteps, reset_num_timesteps=False)
        returns.append(evaluate_policy(model, test, n_eval_episodes=1)[0])
        yield {"steps": model.num_timesteps, "return": returns[-1]}
    # The same summary as trustlab's own agents give, so that the arms can be compared.
    return {"steps": model.num_timesteps, "return": fmean(returns[-10:]), "worst_return": min(returns[-10:])}
