# Needs: pip install minatar
name: breakout
description: PPO with the default convolutions on MinAtar's Breakout (Young and Tian)
env: {id: "minatar.gym:BaseEnv", game: breakout, use_minimal_action_set: true, max_episode_steps: 1000}
agent:
  preset: ppo
  shared_trunk: true
  hidden: [128]
  activation: relu
  num_envs: 16
  rollout: 64
  epochs: 4
  minibatch: 256
  lr: 1e-3
  entropy_weight: 0.01
train: {steps: 2_000_000}
seeds: 3
