"""Stable-Baselines3's PPO as a function that trustlab can sweep. Needs `pip install stable-baselines3`."""

import gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor


def train(settings, seed):
    """`settings` has the spec's `agent` keys, and also `env` and `steps`."""
    env, steps = settings.pop("env"), settings.pop("steps")
    model = PPO("MlpPolicy", gymnasium.make(**env), seed=seed, device="cpu", **settings)
    test = Monitor(gymnasium.make(**env))
    test.reset(seed=seed + 2**32)  # Past every seed that trains.

    while model.num_timesteps < steps:
        model.learn(model.n_steps, reset_num_timesteps=False)
        yield {"steps": model.num_timesteps, "return": evaluate_policy(model, test, n_eval_episodes=1)[0]}
    # The trained policy on new episodes, as trustlab's own agents are scored.
    returns, _ = evaluate_policy(model, test, n_eval_episodes=20, return_episode_rewards=True)
    return {"steps": model.num_timesteps, "return": sum(returns) / 20, "worst_return": min(returns)}
