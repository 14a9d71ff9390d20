name: sac-pendulum
description: SAC beside Stable-Baselines3's, with the same settings
env: {id: Pendulum-v1}
agent: {hidden: [64, 64], minibatch: 128, buffer: 100_000, lr: 3e-3, gamma: 0.98, tau: 0.02, warmup: 500, eval_every: 100}
train: {steps: 4000}
seeds: 10
arms:
  sb3: {agent.function: "baselines3:sac"}
  trustlab: {agent.preset: sac}
