name: table2
description: "Ancone and Chen's Table 2: the Heuristic and Adaptive agents beside three fixed policies"
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400000}
seeds: 10
arms:
  heuristic: {agent.preset: heuristic}
  adaptive: {agent.preset: adaptive}
  always-own: {agent.preset: always-own}
  always-advisor: {agent.preset: always-advisor}
  random: {agent.preset: random}
figures: [table2, training, accuracies]
