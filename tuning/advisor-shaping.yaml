name: advisor-shaping
description: "Each of Adaptive's shaping ingredients alone, beside none and all of them"
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400000}
seeds: 50
reuse: true
arms:
  none: {agent.early_consult_bonus: 0, agent.force_first_disagree: false, agent.advisor_save_bonus: 0}
  early-consult: {agent.force_first_disagree: false, agent.advisor_save_bonus: 0}
  forced-consult: {agent.early_consult_bonus: 0, agent.advisor_save_bonus: 0}
  save-bonus: {agent.early_consult_bonus: 0, agent.force_first_disagree: false}
  all: {}
  heuristic: {agent.preset: heuristic}  # The same as early-consult, but for its learning rate.
