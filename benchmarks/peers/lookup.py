"""The peers' task as a Gymnasium environment."""

import gymnasium

from benchmarks.peers import task


class Lookup(gymnasium.Env):
    def __init__(self, config=None):
        self.observation_space = gymnasium.spaces.Box(0, 1, (task.FEATURES,))
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.age = int(self.np_random.integers(task.ROWS)), 0
        return task.OBSERVATIONS[self.row], {}

    def step(self, action):
        reward = float(action == task.RIGHT_ACTIONS[self.row])
        self.row, self.age = (self.row + 1) % task.ROWS, self.age + 1
        return task.OBSERVATIONS[self.row], reward, self.age == task.ROLLOUT, False, {}
