agent: {function: "trial:train"}
grid: {agent.x: [1, 2]}
seeds: 1
