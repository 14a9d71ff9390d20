name: repair-rare-bonus
description: "Whether reward repair erases a true bonus that is paid in a rare state"
env:
  id: HalfCheetah-v4
  rare_bonus: {feature: 0, above: 0.25, reward: 50}  # The torso's height: 0.3% of early steps.
train: {steps: 300_000}
seeds: 5
reuse: true
arms:
  ppo: {agent.preset: ppo}
  repair: {agent.preset: repair-ppo}
figures: [returns]
