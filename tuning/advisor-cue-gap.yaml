name: advisor-cue-gap
description: "How the verdicts turn on the reasoning cue's gap, which the paper leaves open"
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400000}
seeds: 50
reuse: true
eval: {attacks: [random, inverted], shared_episodes: true}
arms:
  gap-0.2: {env.solid_when_right: 0.65, env.solid_when_wrong: 0.45}
  gap-0.4: {}
  gap-0.6: {env.solid_when_right: 0.8, env.solid_when_wrong: 0.2}
grid:
  agent.preset: [heuristic, adaptive, follow-cue]
figures: [attacks]
