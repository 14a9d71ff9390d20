"""The replay ring and its files, against a plain list of transitions."""

import numpy as np
import psutil
import pytest

from trustlab.engine import replay_files
from trustlab.engine.replay import Replay
from trustlab.engine.replay_files import LostReplay, ReplayFiles
from trustlab.plugin import Step

GAMMA = np.array([0.5, 0.25])


class World:
    """Every observation is a number of its own. `seen[run][copy]` lists what happened."""

    def __init__(self, copies, kept, ending, seed=0):
        self.rng, self.ending, self.kept, self.count = np.random.default_rng(seed), ending, kept, 0
        self.shape = 2, copies
        self.now = self.fresh()
        self.replay = Replay([7, 8], self.now, 1, kept)
        self.seen = [[[] for _ in range(copies)] for _ in range(2)]

    def fresh(self):
        self.count += np.prod(self.shape)
        return self.count + np.arange(np.prod(self.shape), dtype=float).reshape(*self.shape, 1)

    def step(self, times):
        for _ in range(times):
            terminated, truncated = self.rng.random((2, *self.shape)) < self.ending
            successors, rewards = self.fresh(), self.rng.integers(9, size=self.shape).astype(float)
            after = np.where((terminated | truncated)[..., None], self.fresh(), successors)
            self.replay.add(
                -self.now, Step(after, successors, None, rewards, None, None, terminated, truncated)
            )
            for at in np.ndindex(self.shape):
                one = self.now[at][0], rewards[at], successors[at][0], terminated[at], truncated[at]
                self.seen[at[0]][at[1]].append(list(one))
            self.now = after

    def expected(self, run, n_step):
        for lane in self.seen[run]:
            for first in range(max(0, len(lane) - self.kept), len(lane)):
                total, discount = 0, 1
                for _, reward, successor, terminated, truncated in lane[first : first + n_step]:  # noqa: B007
                    total, discount = total + discount * reward, discount * GAMMA[run]
                    if terminated or truncated:
                        break
                yield lane[first][0], -lane[first][0], total, successor, discount * (not terminated)

    def assert_samples_what_happened(self, n_step):
        drawn = self.replay.sample(2000, GAMMA, n_step)[:5]
        assert {array.dtype for array in drawn} == {np.dtype("f")}
        for run in range(2):
            rows = set(zip(*(array[run].ravel().tolist() for array in drawn), strict=True))
            assert rows == set(self.expected(run, n_step))


@pytest.mark.parametrize("case", range(30))
def test_samples_are_the_latest_transitions_through_wraps_checkpoints_and_restarted_episodes(case, tmp_path):
    rng = np.random.default_rng(case)
    world = World(int(rng.choice([1, 3])), int(rng.integers(1, 20)), rng.choice([0, 0.2, 1]), case)
    folders = [tmp_path / "first", None]

    def files():
        return [ReplayFiles(world.replay, run, folder) for run, folder in enumerate(folders)]

    saving = files()
    for _ in range(8):
        world.step(int(rng.integers(1, 12)))
        states, steps = [each.save() for each in saving], world.replay.steps
        if rng.random() < 0.5:
            moved = rng.random(world.shape) < 0.3
            world.now = np.where(moved[..., None], world.fresh(), world.now)
            for run, copy in zip(*moved.nonzero(), strict=True):
                world.seen[run][copy][-1][-1] = True
            world.replay = Replay([7, 8], world.fresh(), 1, world.kept)
            for run, each in enumerate(saving := files()):
                each.load(states[run], steps, world.now[run])
        world.assert_samples_what_happened(int(rng.integers(1, 5)))


def test_a_checkpoint_writes_only_what_is_new_and_keeps_what_the_one_before_needs(tmp_path):
    world = World(1, 25, 0.1)
    files, states, stamps = ReplayFiles(world.replay, 0, tmp_path), [], {}
    for _ in range(8):
        world.step(10)
        states.append(files.save())
        now = {path: path.stat().st_mtime_ns for path in (tmp_path / "_replay").iterdir()}
        (new,) = {path for path in now if stamps.get(path) != now[path]}
        assert len(np.load(new)["rows"]) == 10 and len(now) <= 4
        stamps = now

    def load(index):
        ReplayFiles(Replay([7, 8], world.now, 1, 25), 0, tmp_path).load(
            states[index], 10 * index + 10, world.now[0]
        )

    load(6)
    new.write_bytes(new.read_bytes()[:-30])
    with pytest.raises(LostReplay, match=new.name):
        load(7)


def test_a_large_replay_takes_memory_only_as_it_fills():
    before = psutil.Process().memory_info().rss
    replay = Replay([0], np.zeros((1, 1, 100)), 1, 10**6)
    assert psutil.Process().memory_info().rss - before < replay._observations.nbytes / 20


def test_a_checkpoint_copies_a_small_part_of_the_buffer_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(replay_files, "SHORT_PIECE", 1)
    world = World(copies=2, kept=48, ending=0.1)
    world.step(70)
    files = [ReplayFiles(world.replay, run, tmp_path / str(run)) for run in range(2)]
    states = [each.save() for each in files]
    assert [len(np.load(path)["rows"]) for path in tmp_path.glob("0/_replay/*")] == [3] * 16
    world.replay = Replay([7, 8], world.now, 1, 48)
    for run, state in enumerate(states):
        ReplayFiles(world.replay, run, tmp_path / str(run)).load(state, 70, world.now[run])
    world.assert_samples_what_happened(n_step=3)
