"""Ten steps, each of which shows a cue of -1 or 1 and pays 1 for the action that matches it."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

ACTIONS = {
    "MultiDiscrete": (MultiDiscrete([2, 3], start=[0, 25]), lambda a, up: a[0] == up and a[1] == 27),
    "MultiBinary": (MultiBinary(3), lambda a, up: a.tolist() == [up, 1, 1 - up]),
    "Tuple": (Tuple([Discrete(2, start=-1), MultiBinary(1)]), lambda a, up: a[0] == up - 1 and a[1][0] == 1),
    "Dict": (
        Dict(gear=Discrete(3, start=5), arm=Tuple([Box(-1, 1, (1, 1)), Box(3, 4, (1,), np.int8)])),
        lambda a, up: a["gear"] == 5 + 2 * up and (a["arm"][0][0, 0] > 0) == up and a["arm"][1][0] == 4,
    ),
    "far": (Box(0, 100, (1,)), lambda a, up: 1 - abs(a[0] - (70 if up else 30)) / 100),
}


class Cue(gymnasium.Env):
    observation_space = Box(-1, 1, (1,))

    def __init__(self, actions):
        self.action_space, self.pay = ACTIONS[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.show()

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in the action space"
        reward = float(self.pay(action, self.up))
        self.age += 1
        observation, info = self.show()
        return observation, reward, self.age == 10, False, info

    def show(self):
        self.up = int(self.np_random.integers(2))
        return np.array([2 * self.up - 1], "f"), {}


class Masked(Cue):
    """Actions 0 and 2 mean down, 1 and 3 up. Either pair may be the illegal one, and only the mask tells."""

    action_space = Discrete(4)

    def __init__(self, way="info"):
        self.way = way
        if way == "observation":
            self.observation_space = Dict(action_mask=MultiBinary(4), cue=Box(-1, 1, (1, 1)))
        if way == "method":
            self.action_masks = lambda: [bool(legal) for legal in self.legal]

    def pay(self, action, up):
        assert self.legal[action], "illegal action"
        return action % 2 == up

    def show(self):
        cue, _ = super().show()
        self.legal = np.roll(np.array([1, 1, 0, 0], np.int8), 2 * self.np_random.integers(2))
        if self.way == "observation":
            return {"action_mask": self.legal, "cue": cue[None]}, {}
        return cue, {"action_mask": self.legal} if self.way == "info" else {}


class Telling(Cue):
    """Tells of its first cue at the reset alone, of its score at each step, and of success at the end."""

    def __init__(self, enough=10, render_mode=None):
        super().__init__("MultiDiscrete")
        self.enough, self.render_mode = enough, render_mode

    def reset(self, **keywords):
        self.score = 0
        return super().reset(**keywords)[0], {"first": self.up, "words": "no number"}

    def step(self, action):
        observation, reward, ended, _, _ = super().step(action)
        self.score += reward
        info = {"score": np.array([self.score])} | (
            {"is_success": self.score >= self.enough} if ended else {}
        )
        return observation, reward, ended, False, info

    def render(self):
        return np.full((2, 4, 3), self.score, np.uint8)


class Given(gymnasium.Env):
    """Shows samples of any space with any mask, and keeps what it is given."""

    observation_space, action_space, mask = Discrete(1), Discrete(1), None
    shown = None

    def reset(self, *, seed=None, options=None):
        self.shown = self.observation_space.sample()
        return self.shown, {"action_mask": self.mask}

    def step(self, action):
        self.taken = action
        return self.shown, 0, False, False, {"action_mask": self.mask}


class Screen(Cue):
    """Shows the cue in bytes, as which half of a picture is lit. Its actions are masked, or far from 0."""

    observation_space = Box(0, 255, (6, 6, 3), np.uint8)

    def __init__(self, continuous):
        self.action_space, self.continuous = Box(0, 100, (1,)) if continuous else Discrete(4), continuous

    def pay(self, action, up):
        return (action[0] > 50) == up if self.continuous else Masked.pay(self, action, up)

    def show(self):
        super().show()
        picture = np.zeros((6, 6, 3), np.uint8)
        picture[3 * self.up : 3 * self.up + 3] = 255
        self.legal = np.roll(np.array([1, 1, 0, 0], np.int8), 2 * self.np_random.integers(2))
        return picture, {} if self.continuous else {"action_mask": self.legal}


class Lives(gymnasium.Env):
    """Three lives of four steps, each of which pays 5. It answers to Atari's wrappers."""

    observation_space, action_space = Box(0, 12, (1,)), Discrete(2)

    def __init__(self):
        self.ale = self

    def lives(self):
        return 3 - self.age // 4

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros(1, "f"), {}

    def step(self, action):
        assert self.age < 12
        self.age += 1
        return np.full(1, self.age, "f"), 5.0, self.age == 12, False, {}


class OneLife(gymnasium.Wrapper):
    """Unlike Atari's, it starts a new game after each life."""

    def step(self, action):
        observation, reward, _, truncated, info = self.env.step(action)
        return observation, reward, self.unwrapped.age % 4 == 0, truncated, info


def Dimmed(env):
    return gymnasium.wrappers.TransformObservation(env, lambda x: x / 255, Box(0, 1, (6, 6, 3)))
