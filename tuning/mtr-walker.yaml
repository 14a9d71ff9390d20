name: mtr-walker
description: "Zhang, Yao, Li and Yang's appendix A.2.4: PPO and SD-PPO on Walker2d under uniform corruption"
env: {id: Walker2d-v4, corruption: uniform}
train: {steps: 300_000}
seeds: 10
arms:
  ppo: {agent.preset: ppo}
  sd-ppo: {agent.preset: sd-ppo}
  sd-shuffled: {agent.preset: sd-shuffled}
figures: [returns]
