agent: {command: python train.py}
seeds: 2
