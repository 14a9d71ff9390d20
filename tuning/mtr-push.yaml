name: mtr-push
description: "Zhang, Yao, Li and Yang's appendix A.2.4: PPO and SD-PPO on MetaWorld push-v3 (needs the extra metaworld)"
env: {id: Meta-World/MT1, env_name: push-v3, corruption: uniform}
agent: {scale_actions: false, critic_gain: 1, eval_every: 10_000}
train: {steps: 300_000}
eval: {score: {last: 10}}  # A return is the mean of the last ten evaluations in training.
seeds: 5
arms:
  ppo: {agent.preset: ppo}
  sd-ppo: {agent.preset: sd-ppo}
  sd-shuffled: {agent.preset: sd-shuffled}
figures: [returns]
