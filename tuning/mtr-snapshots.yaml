name: mtr-snapshots
description: "Figure 3 again with each minibatch step counted as an update, which the paper leaves open"
env: {id: HalfCheetah-v4}
agent: {preset: sd-ppo, trust: {snapshots: minibatch}, scale_actions: false, critic_gain: 1, eval_every: 10_000}
train: {steps: 300_000}
eval: {score: {last: 10}}  # A return is the mean of the last ten evaluations in training.
seeds: 20
arms:
  clean: {}
  phased: {env.corruption: phased}
figures: [trust]
