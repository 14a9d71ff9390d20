name: mtr-table2
description: "Zhang, Yao, Li and Yang's Table 2: PPO and SD-PPO under uniform corruption, with shuffled weights as a control"
env: {id: HalfCheetah-v4, corruption: uniform}
# The paper's SD-PPO here is its "KL + entropy" arm, and entropy varies only if the deviation depends on the state.
agent: {state_dependent_std: true, scale_actions: false, critic_gain: 1, eval_every: 10_000}
train: {steps: 300_000}
eval: {score: {last: 10}}  # A return is the mean of the last ten evaluations in training.
seeds: 20
reuse: true
arms:
  ppo: {agent.preset: ppo}
  sd-ppo: {agent.preset: sd-ppo, agent.trust.descriptors: [drift, entropy_variance]}
  sd-shuffled: {agent.preset: sd-shuffled, agent.trust.descriptors: [drift, entropy_variance]}
figures: [returns, descriptors]
