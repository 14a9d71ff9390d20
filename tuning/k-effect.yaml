name: k-effect
description: How far SD-PPO's return depends on its interval K, on Pendulum under phased corruption, which it learns
env: {id: Pendulum-v1, corruption: phased}
# With PPO's defaults for MuJoCo, Pendulum isn't learnt in this many steps.
agent: {preset: sd-ppo, gamma: 0.9, lr: 1e-3, eval_every: 5120, eval_episodes: 5, scale_actions: false, critic_gain: 1}
train: {steps: 102_400}
eval: {score: {last: 10}}  # A return is the mean of the last ten evaluations in training.
seeds: 24
search:
  agent.trust.interval: [100, 300, 1000, 3000, 10_000, 50_000]
  sampler: grid
  finalists: 1
  test_seeds: 24
