"""Generalised advantage estimation (Schulman, Moritz, Levine, Jordan and Abbeel)."""

import numpy as np


def gae(
    rewards: np.ndarray,
    values: np.ndarray,
    successor_values: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    gamma: np.ndarray,
    lam: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Advantages and returns. Arrays are `[runs, steps, copies]`; `gamma` and `lam` are `[runs]`.

    A time limit ends the sum over later steps, but unlike a true end it keeps the successor's value.
    """
    gamma, lam = gamma[:, None, None], lam[:, None, None]
    advantages = rewards + gamma * np.where(terminated, 0, successor_values) - values
    carry = gamma * lam * ~(terminated | truncated)
    for step in reversed(range(rewards.shape[1] - 1)):
        advantages[:, step] += carry[:, step] * advantages[:, step + 1]
    return advantages.astype(np.float32), (advantages + values).astype(np.float32)
