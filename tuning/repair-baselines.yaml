name: repair-baselines
description: "Reward repair beside its two rivals, under biased rewards"
env: {id: HalfCheetah-v4, corruption: biased}
train: {steps: 300_000}
seeds: 5
reuse: true
arms:
  repair: {agent.preset: repair-ppo}
  regressed: {agent.preset: regressed-ppo}
  distributional: {agent.preset: distributional-ppo}
grid:
  env.corruption.rate: [0.3, 0.7]
figures: [returns]
