name: mtr-table3
description: "Zhang, Yao, Li and Yang's Table 3: SD-PPO under state-dependent corruption, with every control"
env: {id: HalfCheetah-v4, corruption: state}
agent: {scale_actions: false, critic_gain: 1, eval_every: 10_000}
train: {steps: 300_000}
eval: {score: {last: 10}}  # A return is the mean of the last ten evaluations in training.
seeds: 20
reuse: true
arms:
  ppo: {agent.preset: ppo}
  sd-ppo: {agent.preset: sd-ppo}
  sd-shuffled: {agent.preset: sd-shuffled}
  sd-constant: {agent.preset: sd-constant}
  oracle: {agent.preset: oracle-ppo}
figures: [returns, descriptors]
