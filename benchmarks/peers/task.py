"""The advisor task's shapes and PPO settings, for the peers.

Their task is only a table look-up, cheaper than ours, so that they are timed on their learning alone.
"""

import numpy as np

FEATURES, COPIES, ROLLOUT, EPOCHS, MINIBATCH = 8, 16, 10, 4, 64
BATCH = COPIES * ROLLOUT
LR, GAMMA, LAMBDA, CLIP, ENTROPY_WEIGHT, MAX_GRAD_NORM = 1e-4, 0.95, 0.95, 0.2, 0.01, 0.5

CONTROL_COPIES, CONTROL_ROLLOUT, CONTROL_MINIBATCH, CONTROL_LR = 4, 128, 128, 2.5e-4
"""On the classic-control tasks, with the same epochs."""
CONTROL_BATCH = CONTROL_COPIES * CONTROL_ROLLOUT

ROWS = 4093
OBSERVATIONS = np.random.default_rng(0).random((ROWS, FEATURES), np.float32)
RIGHT_ACTIONS = (np.random.default_rng(1).random(ROWS) < OBSERVATIONS[:, 0]).astype(np.int32)
