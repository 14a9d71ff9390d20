name: mtr-trust-curves
description: "Zhang, Yao, Li and Yang's Figures 3 to 5: SD-PPO's mean trust under three corruptions, beside a clean control"
env: {id: HalfCheetah-v4}
agent: {preset: sd-ppo, scale_actions: false, critic_gain: 1, eval_every: 10_000}
train: {steps: 300_000}
eval: {score: {last: 10}}  # A return is the mean of the last ten evaluations in training.
seeds: 20
reuse: true
arms:
  clean: {}
  phased: {env.corruption: phased}
  gaussian: {env.corruption: gaussian}
  inverted: {env.corruption: inverted}
figures: [trust, descriptors]
