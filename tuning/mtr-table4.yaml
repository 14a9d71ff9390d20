name: mtr-table4
description: "Zhang, Yao, Li and Yang's Table 4: which descriptors SD-PPO reads, and which losses it weights"
env: {id: HalfCheetah-v4, corruption: uniform}
agent: {preset: sd-ppo, scale_actions: false, critic_gain: 1, eval_every: 10_000}
train: {steps: 300_000}
eval: {score: {last: 10}}  # A return is the mean of the last ten evaluations in training.
seeds: 20
reuse: true
arms:
  ppo: {agent.preset: ppo}
  kl-only: {agent.trust.descriptors: [drift]}
  both-losses: {agent.trust.descriptors: [drift], agent.trust.losses: both}
  # Entropy tells states apart only if the deviation depends on them, so these two have a policy of their own.
  ppo-state-std: {agent.preset: ppo, agent.state_dependent_std: true}
  kl-entropy: {agent.state_dependent_std: true, agent.trust.descriptors: [drift, entropy_variance]}
figures: [returns]
