name: own-parts
env: {id: HalfCheetah-v4, corruption: biased}
agent:
  preset: ppo
  trust:
    monitor: surprise:Surprise
    estimator: surprise:Bell
    regulator: surprise:Shrink
train: {steps: 20_000}
seeds: 3
grid:
  agent.trust.options.width: [2, 4]
