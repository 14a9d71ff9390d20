name: resets
env: Pendulum-v1
agent: {algorithm: "resets:ResettingSAC", reset_every: 3000, updates: 2, hidden: [64, 64], minibatch: 64, lr: 3e-3}
train: {steps: 8900}  # It ends just before the third reset.
seeds: 10
