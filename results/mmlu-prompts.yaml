# Give the records' path with --set env.records=FILE. They come from
# https://github.com/bhaweshiitk/ConformalLLM (MIT licence, commit 5419c30, llm_probs_gpt.zip):
# LLaMA-13B's probabilities for the four options of 2,886 questions, under ten prompts.
# Name the prompts as the models prompt-0 to prompt-9, and take the likeliest option as `answer` and its
# probability as `confidence`.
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
