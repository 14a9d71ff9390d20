name: repair2-biased
description: "How much of HalfCheetah's clean return reward repair keeps under biased rewards"
env: {id: HalfCheetah-v4}
agent: {preset: repair2-ppo}
train: {steps: 300_000}
seeds: 40
reuse: true
arms:
  ppo-clean: {agent.preset: ppo}
  repair2-0.3: {env.corruption: biased}
  repair2-0.7: {env.corruption: {name: biased, rate: 0.7}}
figures: [returns, trust]
