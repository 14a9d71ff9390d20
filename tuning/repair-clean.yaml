name: repair-clean
description: "Whether reward repair leaves true rewards alone: four dense tasks, a rare bonus and a sparse goal"
env: {id: HalfCheetah-v4}
agent: {scale_actions: false, critic_gain: 1, eval_every: 10_000}
train: {steps: 300_000}
eval: {score: {last: 10}}  # A return is the mean of the last ten evaluations in training.
seeds: 20
reuse: true
arms:
  cheetah: {}
  walker: {env.id: Walker2d-v4, train.steps: 150_000}
  hopper: {env.id: Hopper-v4, train.steps: 150_000}
  pendulum: &pendulum
    env.id: Pendulum-v1
    train.steps: 81_920
    agent: {gamma: 0.9, lr: 1e-3, eval_every: 4096, eval_episodes: 5}
  bonus: {env.rare_bonus: {feature: 0, above: 0.25, reward: 50}}
  goal:
    <<: *pendulum
    env.rare_bonus: {feature: 0, above: 0.95, reward: 1, alone: true}  # Within 18° of upright.
grid:
  agent.preset: [ppo, repair-ppo]
figures: [returns]
