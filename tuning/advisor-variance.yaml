name: advisor-variance
description: "How much the agents vary between seeds when all seeds meet the same episodes, as in the paper"
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400000}
seeds: 50
reuse: true
eval: {shared_episodes: true}
arms:
  heuristic: {agent.preset: heuristic}
  adaptive: {agent.preset: adaptive}
figures: [accuracies]
