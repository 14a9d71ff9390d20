name: td3-pendulum
description: TD3 beside Stable-Baselines3's, with the same settings
env: {id: Pendulum-v1}
agent: {hidden: [64, 64], minibatch: 128, buffer: 100_000, lr: 2e-3, gamma: 0.98, tau: 0.02, warmup: 1000, action_noise: 0.1, eval_every: 200}
train: {steps: 6000}
seeds: 10
arms:
  sb3: {agent.function: "baselines3:td3"}
  trustlab: {agent.preset: td3}
