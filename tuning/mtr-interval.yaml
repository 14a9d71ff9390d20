name: mtr-interval
description: "Zhang, Yao, Li and Yang's section 4.4.1: how often SD-PPO's mixture should be refitted (K)"
env: {id: HalfCheetah-v4, corruption: phased}
agent: {preset: sd-ppo, scale_actions: false, critic_gain: 1, eval_every: 10_000}
train: {steps: 300_000}
eval: {score: {last: 10}}  # A return is the mean of the last ten evaluations in training.
seeds: 20
reuse: true
grid:
  agent.trust.interval: [100, 1000, 10_000, 50_000]
figures: [interval, returns]
