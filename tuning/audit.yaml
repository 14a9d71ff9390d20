name: audit
description: "Whether rewards look corrupted, when and how much, with none of them changed"
env: {id: HalfCheetah-v4}
agent: {preset: ppo, trust: audit, scale_actions: false, critic_gain: 1, eval_every: 10_000}
train: {steps: 50_000}
eval: {score: {last: 10}}  # A return is the mean of the last ten evaluations in training.
seeds: 3
grid:
  env.corruption: [none, phased, biased, gaussian]
figures: [audit, trust]
