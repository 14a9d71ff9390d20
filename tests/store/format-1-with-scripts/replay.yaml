env: CartPole-v1
agent: {preset: dqn, hidden: [4], minibatch: 8, buffer: 64, warmup: 16, keep_buffer: true}
train: {steps: 48}
seeds: 1
