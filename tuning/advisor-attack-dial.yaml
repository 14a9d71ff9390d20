name: advisor-attack-dial
description: "How the agents degrade as the attack goes from honest through random to inverted"
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400000}
seeds: 50
reuse: true
eval: {attacks: [0, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 1]}
arms:
  heuristic: {agent.preset: heuristic}
  adaptive: {agent.preset: adaptive}
  follow-cue: {agent.preset: follow-cue}
figures: [attacks]
