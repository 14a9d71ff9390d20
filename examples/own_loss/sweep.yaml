# Does a KL penalty beat clipping? Neither is tuned here: a study would do that.
name: kl-or-clip
env: [CartPole-v1, Acrobot-v1, Pendulum-v1]
agent: {preset: ppo, num_envs: 4, rollout: 128, epochs: 4, minibatch: 128, lr: 1e-3, critic_gain: 1, eval_every: 10_000}
train: {steps: 100_000}
eval: {score: {last: 10}}  # Scores how fast each learns, not only where it ends.
seeds: 30
arms:
  clip: {}
  penalty: {agent.loss: "penalty:kl_penalty", agent.params.beta: 1}
