# Needs: pip install popgym
name: repeat-previous
description: Naming the suit of the card that was shown four steps ago, from POPGym (Morad and others)
env: {id: "popgym:popgym-RepeatPreviousEasy-v0"}
agent: {preset: ppo, num_envs: 8, rollout: 64, minibatch: 128, epochs: 4, lr: 3e-3, gamma: 0.5}
grid: {agent.recurrent: [null, gru]}
train: {steps: 60_000}
seeds: 20
