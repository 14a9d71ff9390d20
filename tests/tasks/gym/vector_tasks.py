"""One task, written for one copy and for many. An observation is a walker's place and its age."""

from functools import partial
from types import SimpleNamespace

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

SHOWN, MOVES, OLDEST = Box(-9, 9, (2,), float), Discrete(3), 6


def legal(age):
    return np.arange(3) != np.asarray(age)[..., None] % 3


class Walk(gymnasium.Env):
    observation_space, action_space = SHOWN, MOVES

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.age = self.np_random.uniform(-1, 1), 0
        return np.array([self.place, 0]), {}

    def step(self, action):
        self.place, self.age = self.place + (action - 1), self.age + 1
        return np.array([self.place, self.age]), self.place, abs(self.place) > 2, self.age >= OLDEST, {}


class Masked(Walk):
    def action_masks(self):
        return legal(self.age)


class Walks(VectorEnv):
    single_observation_space, single_action_space = SHOWN, MOVES

    def __init__(self, num_envs=1, mode="NEXT_STEP", takes_mask=False, quirk=None, render_mode=None):
        self.num_envs, self.mode, self.takes_mask, self.quirk = num_envs, mode, takes_mask, quirk
        self.metadata = {"autoreset_mode": AutoresetMode[mode]} if mode else {}
        self.state = SimpleNamespace(both=np.zeros((2, num_envs)))
        self.ended, self.table, self.clock = np.zeros(num_envs, bool), np.arange(5), 0
        self.tally = [0] * num_envs if quirk == "list" else None

    def begin(self, chosen):
        rng = np.random if self.quirk == "global" else self.np_random
        self.state.both[0, chosen], self.state.both[1, chosen] = rng.uniform(-1, 1, chosen.sum()), 0
        self.ended = self.ended & ~chosen

    def info(self):
        place, age = self.state.both
        return {"far": abs(place) > 2} | ({"action_mask": legal(age)} if self.quirk == "mask" else {})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.begin(options["reset_mask"] if options and self.takes_mask else np.ones(self.num_envs, bool))
        self.clock = 0
        return self.state.both.T, self.info()

    def step(self, actions):
        assert self.mode == "NEXT_STEP" or not self.ended.any()
        place, age = self.state.both
        assert self.quirk != "mask" or legal(age)[np.arange(self.num_envs), actions][~self.ended].all()
        place += actions - 1
        age += 1
        self.clock += 1
        noise = self.np_random.normal(size=self.num_envs) if self.quirk == "noise" else 0
        paid = np.where(self.ended, 0, place + noise + (self.clock if self.quirk == "clock" else 0))
        self.begin(self.ended)
        terminated, truncated, final = abs(place) > 2, age >= OLDEST, {}
        self.ended = terminated | truncated
        if self.mode == "SAME_STEP" and self.ended.any():
            if self.quirk != "no final_obs":
                final = {"final_obs": self.state.both.T.copy(), "final_info": self.info()}
            self.begin(self.ended)
        return self.state.both.T, paid, terminated, truncated, self.info() | final

    def render(self):
        return [np.full((4, 4, 3), age, np.uint8) for age in self.state.both[1]]


def looped(num_envs, mode="NEXT_STEP", masked=False, **keywords):
    kind = AsyncVectorEnv if keywords else SyncVectorEnv
    return kind([Masked if masked else Walk] * num_envs, autoreset_mode=AutoresetMode[mode], **keywords)


def registered(num_envs, name, mode):
    return gymnasium.make_vec(name, num_envs, "sync", {"autoreset_mode": AutoresetMode[mode]})


def fixed():
    return Walks(8)


def stubborn(num_envs):
    return Walks(8)


def normalised(num_envs):
    return gymnasium.wrappers.vector.NormalizeObservation(looped(num_envs))


def recorded(num_envs):
    poles = gymnasium.make_vec("CartPole-v1", num_envs)
    return gymnasium.wrappers.vector.RecordEpisodeStatistics(poles)


def unseeded_pool(num_envs):
    import envpool

    return envpool.make_gymnasium("CartPole-v1", num_envs=num_envs)


for name, entries in {
    "OnlyVector-v0": {"vector_entry_point": Walks},
    "Both-v0": {"entry_point": Walk, "vector_entry_point": Walks},
    "Unlike-v0": {"entry_point": Walk, "vector_entry_point": partial(Walks, quirk="mask")},
}.items():
    gymnasium.registry.pop(name, None)
    gymnasium.register(name, **entries)
