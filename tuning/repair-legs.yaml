name: repair-legs
description: "Reward repair on Walker2d and Hopper, with most of their running rewards biased"
env: [Walker2d-v4, Hopper-v4]
agent: {scale_actions: false, critic_gain: 1, eval_every: 10_000}
train: {steps: 150_000}
eval: {score: {last: 10}}  # A return is the mean of the last ten evaluations in training.
seeds: 20
reuse: true
arms:
  ppo-clean: {}
  ppo-0.7: {env.corruption: {name: biased, rate: 0.7}}
  repair-0.7: {agent.preset: repair-ppo, env.corruption: {name: biased, rate: 0.7}}
figures: [returns, trust]
