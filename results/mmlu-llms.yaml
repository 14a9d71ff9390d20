# Give the records' path with --set env.records=FILE. They come from
# https://github.com/bplaut/llm-calibration-and-correctness-prediction (MIT licence, commit c176fdd):
# 6,000 questions, in main_results/mmlu_*_no_abst_norm_logits_first_prompt.txt.
# Join each model's chunks in order, number the rows as `question`, take the grade as `correct`, and drop the
# 149 rows graded unparseable. The files name no questions: that they share one order is inferred from how the
# models' grades correlate. They hold no answer letters either.
name: mmlu-llms
env: {id: trustlab/Advisor-v0, records: mmlu-llms.csv, own_model: Mixtral}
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
  heuristic-unseen: {agent.preset: heuristic, env.unseen_advisors: [gpt-4-turbo]}
  adaptive-unseen: {env.unseen_advisors: [gpt-4-turbo]}
