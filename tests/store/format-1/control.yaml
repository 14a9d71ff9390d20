name: control
env: {id: HalfCheetah-v4, max_episode_steps: 20, corruption: phased}
agent: {hidden: [4], rollout: 32, minibatch: 32, epochs: 1, eval_every: 64, trust.history: 64, trust.interval: 32}
train: {steps: 384}
seeds: 2
update: torch
grid:
  agent.preset: [sd-ppo, repair-ppo]
