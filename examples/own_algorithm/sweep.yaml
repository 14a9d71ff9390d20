# trustlab run examples/own_algorithm/sweep.yaml
name: ensemble-sac
description: SAC with five LayerNorm critics, beside the preset
env: {id: Pendulum-v1}
agent: {hidden: [64, 64], minibatch: 128, lr: 3e-3, gamma: 0.98, tau: 0.02, warmup: 500}
train: {steps: 4000}
seeds: 10
arms:
  sac: {agent.preset: sac}
  ensemble: {agent.algorithm: "ensemble:EnsembleSAC"}
