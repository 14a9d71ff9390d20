# docs/results-real-advisors.md says how to make the records. Give their path with --set env.records=FILE.
name: mmlu-prompts
env: {id: trustlab/Advisor-v0, records: mmlu-prompts.csv, own_model: prompt-0}
agent: {preset: adaptive}
train: {steps: 400000}
seeds: 20
arms:
  always-own: {agent.preset: always-own}
  always-advisor: {agent.preset: always-advisor}
  compare-confidences: {agent.preset: compare-confidences}
  heuristic: {agent.preset: heuristic}
  adaptive: {}
  heuristic-simulated: {agent.preset: heuristic, env.train_on: simulation}
  adaptive-simulated: {env.train_on: simulation}
  heuristic-unseen: {agent.preset: heuristic, env.unseen_advisors: [prompt-9]}
  adaptive-unseen: {env.unseen_advisors: [prompt-9]}
