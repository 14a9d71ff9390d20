agent: {command: python train.py, lr: 0.5, api_key: made-up-key-2468}
arms:
  plain: {}
  other: {agent.lr: 0.25, agent.api_key: made-up-key-1357}
seeds: 1
