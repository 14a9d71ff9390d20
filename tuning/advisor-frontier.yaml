name: advisor-frontier
description: "A study that looks for one agent with Adaptive's composite and Heuristic's step accuracy"
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400000}
seeds: 4
search:
  objectives: [composite, step_accuracy]
  budget: 32
  test_seeds: 30
  agent.advisor_save_bonus: {low: 0, high: 3}
  agent.lr: {low: 3e-5, high: 1e-3, log: true}
  agent.force_first_disagree: [false, true]
  env.history: [false, true]
