name: advisor-masks
description: "Both agents retrained without each of the eight features: Figures 6 and 7, and the probe as a stabiliser"
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400000}
seeds: 50
reuse: true
eval: {correlations: true, shared_episodes: true}
arms:
  heuristic: {agent.preset: heuristic}
  adaptive: {agent.preset: adaptive}
grid:
  env.mask: [[], probe, tone, reasoning, agreement, progress, consult_rate, observed_accuracy, agreement_rate]
figures: [features, ablation]
