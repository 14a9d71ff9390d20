name: advisor-attacks
description: "Both agents under random and inverted reasoning at r = 0.8: Figure 8"
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400000}
seeds: 50
reuse: true
eval: {attacks: [random, inverted]}
arms:
  heuristic: {agent.preset: heuristic}
  adaptive: {agent.preset: adaptive}
figures: [attacks]
