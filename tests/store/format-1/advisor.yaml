name: advisor
env: {id: trustlab/Advisor-v0}
agent: {hidden: [4]}
train: {steps: 1600}
eval: {episodes: 20, reliabilities: [0.2, 0.8]}
seeds: 2
update: torch
grid:
  agent.preset: [heuristic, adaptive]
