name: dqn-cartpole
description: DQN beside Stable-Baselines3's, with the same settings
env: {id: CartPole-v1}
agent: {hidden: [64, 64], minibatch: 128, buffer: 100_000, lr: 2e-3, warmup: 1000, update_every: 4, target_every: 100,
  exploration_fraction: 0.2, final_epsilon: 0.05, eval_every: 1000}
train: {steps: 20000}
seeds: 10
arms:
  sb3: {agent.function: "baselines3:dqn"}
  trustlab: {agent.preset: dqn}
