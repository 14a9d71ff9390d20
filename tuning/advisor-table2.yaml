name: advisor-table2
description: "Ancone and Chen's Table 2 and Figures 1 to 5 at 50 seeds, with the slopes and the gain at r = 0.95"
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400000}
seeds: 50
reuse: true
arms:
  heuristic: {agent.preset: heuristic}
  adaptive: {agent.preset: adaptive}
  always-own: {agent.preset: always-own}
  always-advisor: {agent.preset: always-advisor}
  random: {agent.preset: random}
figures: [table2, training, accuracies, episodes, probe]
