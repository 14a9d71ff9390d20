name: crossq
env: Pendulum-v1
agent: {algorithm: "crossq:CrossQ", hidden: [128, 128], minibatch: 64, lr: 1e-3}
train: {steps: 7000}
seeds: 10
