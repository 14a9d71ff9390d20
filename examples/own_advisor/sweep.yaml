name: own-advisor
description: Adaptive against the scripted advisor, and against one that flatters it
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400000}
seeds: 10
arms:
  scripted: {}
  sycophant: {env.advisor: "flattery:sycophant"}
