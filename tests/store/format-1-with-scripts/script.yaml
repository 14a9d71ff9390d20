agent: {command: python train.py}
grid: {agent.lr: [0.5, 0.25]}
seeds: 1
