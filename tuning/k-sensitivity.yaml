name: k-sensitivity
description: Whether SD-PPO's interval K and window N matter on HalfCheetah under phased corruption
env: {id: HalfCheetah-v4, corruption: phased}
agent: {preset: sd-ppo}
train: {steps: 40_000}
seeds: 2
search:
  agent.trust.interval: {low: 100, high: 10_000, int: true, log: true}
  agent.trust.window: {low: 4, high: 50, int: true, log: true}
  sampler: qmc
  budget: 12
  batch: 12
  finalists: 1
  test_seeds: 5
