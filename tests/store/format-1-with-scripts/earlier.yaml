env: {id: CartPole-v1}
agent: {function: "trial:train"}
train: {steps: 1}
grid: {agent.x: [1, 2]}
seeds: 1
