name: advisor-memory
description: "Whether a memory infers the advisor's reliability better than the paper's three features of history"
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400000}
seeds: 30
reuse: true
arms:
  features: {}
  neither: {env.mask: &history [consult_rate, observed_accuracy, agreement_rate]}
  # A memory must be shown what the features are made from: each choice, and whether it was right.
  memory: {env.mask: *history, env.last_step: true, agent.recurrent: gru, agent.recurrent_size: 32}
  both: {env.last_step: true, agent.recurrent: gru, agent.recurrent_size: 32}
  last-step: {env.last_step: true}
  bayes-accuracy: {agent.preset: bayes-accuracy}
  bayes-composite: {agent.preset: bayes-composite}
