name: advisor-tradeoff
description: "The most composite that can be had at each step accuracy, inferring the reliability or knowing it"
env: {id: trustlab/Advisor-v0}
agent: {preset: bayes-accuracy}
train: {steps: 1}
seeds: 50
grid:
  agent.rule: [bayes, hindsight, oracle]
  agent.composite_weight: [0.2, 0.3, 0.4, 0.5, 0.6]
