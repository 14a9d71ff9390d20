agent: {function: "own:train"}
train: {steps: 120}
seeds: 2
