# pip install examples/plugin && trustlab run examples/plugin/sweep.yaml
name: corridor
env: {id: corridor/Balance-v0}
agent: {preset: evolution}
train: {steps: 16000}
seeds: 20
grid: {env.wind: [0.05, 0.1, 0.2]}
figures: [wind]
