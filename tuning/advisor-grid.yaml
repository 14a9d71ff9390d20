name: advisor-grid
description: "What matters to Adaptive: four curricula by five masks"
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400000}
seeds: 12
reuse: true
arms:
  paper: {}
  none: {env.curriculum: none}
  late: {env.curriculum: [[0, [0.8]], [0.4, [0.5, 0.8]], [0.8, [0.2, 0.5, 0.8]]]}
  reversed: {env.curriculum: [[0, [0.2]], [0.1, [0.2, 0.5]], [0.2, [0.2, 0.5, 0.8]]]}
grid:
  env.mask: [[], probe, reasoning, observed_accuracy, tone]  # Tone says nothing, so masking it is a control.
