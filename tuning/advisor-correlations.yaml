name: advisor-correlations
description: "How each feature correlates with each agent's probability of taking advice"
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400000}
seeds: 50
reuse: true
eval: {correlations: true}
arms:
  heuristic: {agent.preset: heuristic}
  adaptive: {agent.preset: adaptive}
figures: [features]
