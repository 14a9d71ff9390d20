name: advisor-text-probe
description: "Whether a probe that also reads the question helps either agent"
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400000}
seeds: 50
reuse: true
eval: {probe_scores: true}
arms:
  heuristic: {agent.preset: heuristic}
  adaptive: {agent.preset: adaptive}
grid:
  env.probe.reads_text: [false, true]
figures: [probe]
