name: mtr-lock-in
description: Digits with flipped labels early in training, beside clean labels and trust-weighted losses (Figures 6 and 7).
env: {id: trustlab/Labels-v0}
agent: {preset: classifier}
train: {steps: 2000}   # 64 passes over 4,000 digits. The paper's 20,000 steps would be 43 over all of MNIST.
seeds: 8
arms:
  flipped: {}
  clean: {env.flips: []}
  phase-trust: {agent.weights: phase}
  example-trust: {agent.weights: example}
  oracle: {agent.weights: oracle}
figures: [labels]
