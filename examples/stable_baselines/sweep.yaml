# trustlab run examples/stable_baselines/sweep.yaml
name: sb3-beside-ours
description: Stable-Baselines3's PPO at two learning rates, beside trustlab's
env: {id: CartPole-v1}
train: {steps: 40960}
seeds: 5
arms:
  trustlab: {agent.preset: ppo}
  sb3: {agent.function: "sb3_ppo:train", agent.learning_rate: 3e-4}
  sb3-faster: {agent.function: "sb3_ppo:train", agent.learning_rate: 1e-3}
