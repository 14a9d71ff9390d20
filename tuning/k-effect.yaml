name: k-effect
description: SD-PPO at six values of its interval K beside plain PPO, on Pendulum under phased corruption, which they learn
env: {id: Pendulum-v1, corruption: phased}
# With PPO's defaults for MuJoCo, Pendulum isn't learnt in this many steps.
agent: {gamma: 0.9, lr: 1e-3, eval_every: 5120, eval_episodes: 5, scale_actions: false, critic_gain: 1}
train: {steps: 102_400}
eval: {score: {last: 10}}  # A return is the mean of the last ten evaluations in training.
seeds: 36
arms:
  ppo: {agent.preset: ppo}
  sd-ppo:
    agent.preset: sd-ppo
    grid: {agent.trust.interval: [100, 300, 1000, 3000, 10_000, 50_000]}
