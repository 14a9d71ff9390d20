name: repair-biased
description: "How much of HalfCheetah's clean return reward repair keeps under biased rewards"
env: {id: HalfCheetah-v4}
agent: {preset: repair-ppo, scale_actions: false, critic_gain: 1, eval_every: 10_000}
train: {steps: 300_000}
eval: {score: {last: 10}}  # A return is the mean of the last ten evaluations in training.
seeds: 40
reuse: true
arms:
  ppo-clean: {agent.preset: ppo}
  repair-0.3: {env.corruption: biased}
  repair-0.7: {env.corruption: {name: biased, rate: 0.7}}
figures: [returns, trust]
