# Needs: pip install minatar
name: minatar
env: {id: "minatar.gym:BaseEnv", game: breakout, use_minimal_action_set: true, max_episode_steps: 1000}
agent:
  preset: ppo
  network: pixels:Convolutional
  num_envs: 16
  rollout: 64
  epochs: 4
  minibatch: 256
  lr: 1e-3
  entropy_weight: 0.01
  normalize_observations: false
train: {steps: 100_000}
seeds: 3
