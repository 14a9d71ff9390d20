name: advisor-observed-accuracy
description: "Observed advisor accuracy over disagreements only, against over every step that took advice"
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400000}
seeds: 50
reuse: true
eval: {correlations: true}
arms:
  heuristic: {agent.preset: heuristic}
  adaptive: {agent.preset: adaptive}
grid:
  env.observed_accuracy: [disagreements, consults]
figures: [features]
