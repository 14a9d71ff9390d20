name: advisor-shaping
description: "Each of Adaptive's shaping ingredients alone, at both agents' learning rates"
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400000}
seeds: 50
arms:
  none: {agent.early_consult_bonus: 0, agent.force_first_disagree: false, agent.advisor_save_bonus: 0}
  early-consult: {agent.force_first_disagree: false, agent.advisor_save_bonus: 0}
  forced-consult: {agent.early_consult_bonus: 0, agent.advisor_save_bonus: 0}
  save-bonus: {agent.early_consult_bonus: 0, agent.force_first_disagree: false}
  all: {}
grid:
  agent.lr: [1e-4, 3e-4]
