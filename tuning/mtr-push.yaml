name: mtr-push
description: "Zhang, Yao, Li and Yang's appendix A.2.4: PPO and SD-PPO on MetaWorld push-v3 (needs the extra metaworld)"
env: {id: Meta-World/MT1, env_name: push-v3, corruption: uniform}
train: {steps: 300_000}
seeds: 5
arms:
  ppo: {agent.preset: ppo}
  sd-ppo: {agent.preset: sd-ppo}
  sd-shuffled: {agent.preset: sd-shuffled}
figures: [returns]
