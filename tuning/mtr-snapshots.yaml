name: mtr-snapshots
description: "Figure 3 again with each minibatch step counted as an update, which the paper leaves open"
env: {id: HalfCheetah-v4}
agent: {preset: sd-ppo, trust: {snapshots: minibatch}}
train: {steps: 300_000}
seeds: 20
arms:
  clean: {}
  phased: {env.corruption: phased}
figures: [trust]
