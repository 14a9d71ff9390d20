"""The lowest and highest reward in one clean PPO run: the range for the corruptions `uniform` and `state`.

python benchmarks/reward_range.py HalfCheetah-v4 300000
python benchmarks/reward_range.py Meta-World/MT1 100000 env_name=push-v3
"""

import sys

import numpy as np

from trustlab.algorithms.ppo_settings import PPOSettings
from trustlab.plugin import Engine
from trustlab.plugin.run import Run, RunSettings, Train
from trustlab.tasks.gym.settings import GymSettings
from trustlab.trainers.packed import PPOTrainer

SEED = 1000
"""Apart from the seeds of the bundled sweeps."""


def clean_run(task: GymSettings, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The reward and the successor of every training step."""
    agent = PPOSettings(eval_every=steps, scale_actions=False, critic_gain=1)
    trainer = PPOTrainer().start(
        [Run(RunSettings(env=task, agent=agent, train=Train(steps=steps)), SEED)], None, Engine()
    )
    env, rewards, successors = trainer.algorithm.runner.env, [], []
    take_step = env.step

    def recorded(actions):
        step = take_step(actions)
        rewards.append(step.true_rewards[0].copy())
        successors.append(step.successors[0].copy())
        return step

    env.step = recorded
    while trainer.steps < steps:
        trainer.advance(steps)
    trainer.close()
    return np.concatenate(rewards), np.concatenate(successors)


if __name__ == "__main__":
    name, steps, *pairs = sys.argv[1:]
    rewards, successors = clean_run(
        GymSettings(id=name, **dict(pair.split("=") for pair in pairs)), int(steps)
    )
    print(f"range: [{rewards.min():.2f}, {rewards.max():.2f}]")
    print("1st, 50th and 99th percentiles:", np.percentile(rewards, [1, 50, 99]).round(2))
    print("99th and 99.9th percentiles of each feature, for choosing a rare state:")
    for feature, values in enumerate(np.percentile(successors, [99, 99.9], axis=0).T):
        print(feature, values.round(2))
