name: memory-control
description: "PPO with and without an LSTM on CartPole and Pendulum without velocities, with RL Baselines3 Zoo's settings"
agent: {preset: ppo, hidden: [64], activation: relu, lr: 1e-3, value_weight: 1}
train: {steps: 100_000}
seeds: 20
arms:
  cartpole:
    env: {id: CartPole-v1, hide_features: [1, 3]}
    agent: {num_envs: 8, rollout: 32, minibatch: 256, epochs: 20, gamma: 0.98, gae_lambda: 0.8, schedule: {clip: [1, 0]}}
  pendulum:
    env: {id: Pendulum-v1, hide_features: [2]}
    agent: {num_envs: 4, rollout: 1024, minibatch: 128, gamma: 0.9, lr_decay: false}
grid:
  agent.recurrent: [null, lstm]
