name: k-sensitivity
description: Whether SD-PPO's interval K and window N matter on HalfCheetah under phased corruption
env: {id: HalfCheetah-v4, corruption: phased}
agent: {preset: sd-ppo, scale_actions: false, critic_gain: 1, eval_every: 10_000}
train: {steps: 40_000}
eval: {score: {last: 10}}  # A return is the mean of the last ten evaluations in training.
seeds: 2
search:
  agent.trust.interval: {low: 100, high: 10_000, int: true, log: true}
  agent.trust.window: {low: 4, high: 50, int: true, log: true}
  sampler: qmc
  budget: 12
  batch: 12
  finalists: 1
  test_seeds: 5
