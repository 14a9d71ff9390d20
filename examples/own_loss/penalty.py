"""The other objective of the PPO paper: a fixed penalty on the KL divergence, in place of the clip."""


def kl_penalty(batch, now, params):
    log_ratio = now.log_prob - batch.log_prob
    ratio = log_ratio.exp()
    kl = (ratio - 1 - log_ratio).mean()
    policy = -(ratio * batch.advantages).mean() + params["beta"] * kl
    return policy + 0.25 * (now.values - batch.returns).square().mean()
