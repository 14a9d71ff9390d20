name: distillation
env: MountainCar-v0
agent: {algorithm: "distillation:DistillingPPO", num_envs: 16, rollout: 64, epochs: 4, minibatch: 256, lr: 1e-3, gae_lambda: 0.98}
grid: {agent.bonus: [0.0, 0.3]}
train: {steps: 150_000}
seeds: 20
