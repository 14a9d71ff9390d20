name: save-bonus
description: How Adaptive's composite and step accuracy depend on the save bonus alone, with 60 test seeds
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400_000}
seeds: 16
search:
  agent.advisor_save_bonus: [0, 0.25, 0.5, 1, 2, 4]
  objectives: [composite, step_accuracy]
  sampler: grid
  finalists: 1
  test_seeds: 60
