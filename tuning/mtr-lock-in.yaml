name: mtr-lock-in
description: Digits with flipped labels early in training, beside clean labels (Figures 6 and 7).
env: {id: trustlab/Labels-v0}
agent: {preset: classifier}
train: {steps: 20_000}
seeds: 6
arms:
  flipped: {}
  clean: {env.flips: []}
figures: [labels]
