name: mtr-belief
description: A number estimated from a stream with biased stretches, with and without experience trust (Figure 2).
env: {id: trustlab/Belief-v0}
agent: {preset: belief}
train: {steps: 5000}
seeds: 30
arms:
  plain: {}
  trust: {agent.weights: trust}
  slow: {agent.lr: 0.005}   # Does a smaller step alone do as well as trust?
  oracle: {agent.weights: oracle}
  plain-clean: {env.rate: 0}
  trust-clean: {env.rate: 0, agent.weights: trust}
figures: [belief]
