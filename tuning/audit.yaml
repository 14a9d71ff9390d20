name: audit
description: "Whether rewards look corrupted, when and how much, with none of them changed"
env: {id: HalfCheetah-v4}
agent: {preset: ppo, trust: audit}
train: {steps: 50_000}
seeds: 3
grid:
  env.corruption: [none, phased, biased, gaussian]
figures: [audit, trust]
