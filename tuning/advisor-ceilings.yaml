name: advisor-ceilings
description: "Both agents beside the reasoning cue, a Bayes filter and an oracle that knows the reliability"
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
  follow-cue: {agent.preset: follow-cue}
  bayes-composite: {agent.preset: bayes-composite}
  bayes-accuracy: {agent.preset: bayes-accuracy}
  bayes-disagreement: {agent.preset: bayes-disagreement}
  oracle-composite: {agent.preset: oracle-composite}
  oracle-accuracy: {agent.preset: oracle-accuracy}
figures: [accuracies]
