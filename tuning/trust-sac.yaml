name: trust-sac
description: "Self-diagnosis and reward repair on SAC's replay, between shuffled weights and an oracle"
env: {id: HalfCheetah-v4}
agent:
  hidden: [64, 64]
  minibatch: 128
  update_every: 2
  lr: 3e-3
  gamma: 0.95
  tau: 0.02
  initial_alpha: 0.1
  eval_every: 1000
train: {steps: 24_000}
eval: {score: {last: 10}}  # A return is the mean of the last ten evaluations in training.
seeds: 20
arms:
  sac: {agent.preset: sac}
  sd-sac: {agent.preset: sd-sac}
  shuffled: {agent.preset: sd-sac, agent.trust.regulator: shuffle}
  oracle: {agent.preset: sac, agent.trust: {monitor: none, estimator: oracle, every: 2, history: 16}}
  repair-sac: {agent.preset: repair-sac}
grid:
  env.corruption: [none, phased, {name: biased, rate: 0.7}]
figures: [returns, trust]
