name: repair
description: "Reward repair on HalfCheetah: clean rewards, the paper's corruptions, and biased ones beside plain PPO"
env: {id: HalfCheetah-v4}
agent: {preset: repair-ppo}
train: {steps: 300_000}
seeds: 20
reuse: true
arms:
  ppo-clean: {agent.preset: ppo}
  repair-clean: {}
  ppo-biased-0.3: {agent.preset: ppo, env.corruption: biased}
  repair-biased-0.3: {env.corruption: biased}
  ppo-biased-0.7: {agent.preset: ppo, env.corruption: {name: biased, rate: 0.7}}
  repair-biased-0.7: {env.corruption: {name: biased, rate: 0.7}}
  repair-phased: {env.corruption: phased}
  repair-state: {env.corruption: state}
figures: [returns, trust, descriptors]
