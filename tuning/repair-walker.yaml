name: repair-walker
description: "Reward repair on Walker2d, with clean rewards and with most of them biased"
env: {id: Walker2d-v4}
agent: {preset: repair-ppo}
train: {steps: 150_000}
seeds: 4
arms:
  ppo-clean: {agent.preset: ppo}
  repair-clean: {}
  ppo-biased-0.7: {agent.preset: ppo, env.corruption: {name: biased, rate: 0.7}}
  repair-biased-0.7: {env.corruption: {name: biased, rate: 0.7}}
figures: [returns, trust]
