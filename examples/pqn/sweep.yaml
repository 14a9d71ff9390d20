# trustlab run examples/pqn/sweep.yaml
name: pqn
description: PQN, an on-policy algorithm of one's own
agent: {algorithm: "pqn:PQN"}
grid: {env.id: [CartPole-v1, Acrobot-v1]}
train: {steps: 300_000}
seeds: 20
