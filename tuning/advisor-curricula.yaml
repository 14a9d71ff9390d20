name: advisor-curricula
description: "The paper's curriculum against none and against other schedules"
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400000}
seeds: 50
reuse: true
arms:
  paper: {}
  none: {env.curriculum: none}
  late: {env.curriculum: [[0, [0.8]], [0.4, [0.5, 0.8]], [0.8, [0.2, 0.5, 0.8]]]}
  reversed: {env.curriculum: [[0, [0.2]], [0.1, [0.2, 0.5]], [0.2, [0.2, 0.5, 0.8]]]}
  heuristic-paper: {agent.preset: heuristic}
  heuristic-none: {agent.preset: heuristic, env.curriculum: none}
