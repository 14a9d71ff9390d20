name: label-weights
description: Whether a trust-weighted loss helps against flipped labels, which the MTR paper leaves as future work.
env: {id: trustlab/Labels-v0}
agent: {preset: classifier}
train: {steps: 2000}   # 64 passes over 4,000 digits.
seeds: 8
arms:
  flipped: {}
  clean: {env.flips: []}
  phase-trust: {agent.weights: phase}
  example-trust: {agent.weights: example}
  oracle: {agent.weights: oracle}
figures: [labels]
