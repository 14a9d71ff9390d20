name: advisor-reliability
description: "Training on reliability that is continuous, drifts or switches, and testing on the last two as well"
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400000}
seeds: 50
reuse: true
eval: {drifts: [0.1, 0.2], switches: [0.1, 0.3]}
arms:
  fixed: {}
  continuous: {env.continuous: true}
  drifting: {env.drift: 0.1}
  switching: {env.switch: 0.1}
  bayes-accuracy: {agent.preset: bayes-accuracy}
  oracle-accuracy: {agent.preset: oracle-accuracy}
