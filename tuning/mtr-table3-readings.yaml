name: mtr-table3-readings
description: "Table 3 again under other readings of what the paper leaves open: an update, the phase and the region"
env: {id: HalfCheetah-v4, corruption: state}
agent: {scale_actions: false, critic_gain: 1, eval_every: 10_000}
train: {steps: 300_000}
eval: {score: {last: 10}}  # A return is the mean of the last ten evaluations in training.
seeds: 20
reuse: true
arms:
  ppo: {agent.preset: ppo}
  sd-minibatch: {agent.preset: sd-ppo, agent.trust.snapshots: minibatch}
  ppo-throughout: {agent.preset: ppo, env.corruption: &throughout {name: state, window: [0, 1]}}
  sd-throughout: {agent.preset: sd-ppo, env.corruption: *throughout}
  # Feature 1 is the torso's pitch.
  ppo-pitch: {agent.preset: ppo, env.corruption: &pitch {name: state, region: {feature: 1, above: 0}}}
  sd-pitch: {agent.preset: sd-ppo, env.corruption: *pitch}
figures: [returns]
