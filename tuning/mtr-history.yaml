name: mtr-history
description: "Figure 3 again with the mixture fitted to all samples so far, which the paper leaves open"
env: {id: HalfCheetah-v4}
# Each fit is to as many as 300,000 samples, so there are fewer of them.
agent: {preset: sd-ppo, trust: {history: 1_000_000, interval: 6000}, scale_actions: false, critic_gain: 1, eval_every: 10_000}
train: {steps: 300_000}
eval: {score: {last: 10}}  # A return is the mean of the last ten evaluations in training.
seeds: 10
arms:
  clean: {}
  phased: {env.corruption: phased}
figures: [trust]
