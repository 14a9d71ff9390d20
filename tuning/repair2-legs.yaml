name: repair2-legs
description: "Reward repair on Walker2d and Hopper, with most of their running rewards biased"
env: [Walker2d-v4, Hopper-v4]
train: {steps: 150_000}
seeds: 20
reuse: true
arms:
  ppo-clean: {}
  ppo-0.7: {env.corruption: {name: biased, rate: 0.7}}
  repair2-0.7: {agent.preset: repair2-ppo, env.corruption: {name: biased, rate: 0.7}}
figures: [returns, trust]
