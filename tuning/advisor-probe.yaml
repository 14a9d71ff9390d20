name: advisor-probe
description: "The probe's Brier score and skill, with five times the data and with the question's text"
env: {id: trustlab/Advisor-v0}
agent: {preset: always-own}
train: {steps: 1}
# The probe is the same for every seed, so the intervals cover the draw of test questions alone.
seeds: 50
eval: {probe_scores: true, reliabilities: [0.8]}
metric: probe_skill
arms:
  paper: {}
  fivefold: {env.probe.questions: 50000}
  text: {env.probe.reads_text: true}
  fivefold-text: {env.probe.questions: 50000, env.probe.reads_text: true}
figures: [probe]
