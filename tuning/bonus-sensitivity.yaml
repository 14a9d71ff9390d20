name: bonus-sensitivity
description: How Adaptive's two bonuses and its learning rate trade the composite against step accuracy
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400_000}
seeds: 3
search:
  agent.advisor_save_bonus: {low: 0, high: 2}
  agent.early_consult_bonus: {low: 0, high: 0.5}
  agent.lr: {low: 1e-5, high: 3e-3, log: true}
  objectives: [composite, step_accuracy]
  sampler: qmc  # Even cover suits response curves; tpe would crowd the best corner.
  budget: 24
  batch: 24
  finalists: 2
  test_seeds: 10
