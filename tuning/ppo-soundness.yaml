name: ppo-soundness
description: Clean PPO for a million steps on two MuJoCo tasks, to set beside CleanRL's published returns
env: [{id: HalfCheetah-v4}, {id: Walker2d-v4}]
agent: {preset: ppo, eval_every: 1_000_000, eval_episodes: 10, scale_actions: false, critic_gain: 1}
train: {steps: 1_000_000}
eval: {score: last}  # One evaluation, at the end.
seeds: 5
