import numpy as np
import pytest
from numpy.testing import assert_equal

from trustlab.streams import stream
from trustlab.tasks.gym import compiled
from trustlab.tasks.gym.batched import make_batch
from trustlab.tasks.gym.evaluation import Evaluator
from trustlab.tasks.gym.seeds import episode_seed, reseed
from trustlab.tasks.gym.settings import GymSettings
from trustlab.tasks.gym.stepping import classic, simulator_for
from trustlab.tasks.gym.stepping.classic import ClassicCopies
from trustlab.tasks.gym.stepping.replayed import ReplayedCopies

FIVE = ["CartPole-v1", "Pendulum-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Acrobot-v1"]


@pytest.fixture
def lose_the_compiler(monkeypatch):
    def lose():
        monkeypatch.setenv("CC", "no-such-compiler")
        compiled.library.cache_clear()

    yield lose
    compiled.library.cache_clear()


def swing(spaces, observations):
    """Pushes along the last velocity, which reaches walls, goals and speed limits."""
    ahead = observations[..., -1] > 0
    return ahead * (spaces.choices[0] - 1) if spaces.discrete else np.where(ahead, 1.9, -0.9)[..., None]


@pytest.mark.parametrize(
    ("id", "keywords"),
    [
        *((id, {}) for id in FIVE),
        ("CartPole-v0", {"sutton_barto_reward": True}),
        ("Pendulum-v1", {"g": 3, "max_episode_steps": 7}),
        ("MountainCar-v0", {"goal_velocity": 0.045}),
        ("MountainCarContinuous-v0", {"goal_velocity": 0.055, "max_episode_steps": 300}),
        ("MountainCarContinuous-v0", {"max_episode_steps": 2}),
        ("Acrobot-v1", {"max_episode_steps": 2}),
        ("CartPole-v1", {"hide_features": [1, 3]}),
        ("Pendulum-v1", {"hide_features": [2]}),
        ("Acrobot-v1", {"hide_features": [4, 0, 0], "max_episode_steps": 9}),
    ],
)
def test_batch_equals_gymnasium_to_the_bit(both_ways, id, keywords):
    (ours, theirs), rng, ended = both_ways(id, **keywords), np.random.default_rng(0), 0
    assert isinstance(ours._simulator, ClassicCopies)
    for _ in range(600):
        actions = ours.spaces.random(rng, ours.observe())
        actions[0] = swing(ours.spaces, ours.observe()[0])
        step = ours.step(actions)
        assert [part.tobytes() for part in step] == [part.tobytes() for part in theirs.step(actions)]
        ended += (step.terminated | step.truncated).sum()
    assert ended
    for physics, episode in zip(ours._simulator.physics, theirs._simulator._episodes, strict=True):
        state = episode.env.unwrapped.state
        assert physics[: len(state)].tolist() == list(map(float, state))


@pytest.mark.parametrize("id", FIVE)
def test_run_moves_to_a_machine_without_a_compiler_and_back(gym_run, play, lose_the_compiler, id):
    runs = [gym_run(id, 5, max_episode_steps=40)]
    quick, back = make_batch(runs, 2), make_batch(runs, 2)
    returns = Evaluator(runs, 2).returns(lambda seen: swing(quick.spaces, seen))
    play(quick, 50)
    lose_the_compiler()
    plain = make_batch(runs, 2)
    assert isinstance(plain._simulator, ReplayedCopies)
    assert plain.set_state(0, quick.get_state(0))
    assert_equal(play(plain, 45), play(quick, 45))
    assert back.set_state(0, plain.get_state(0))
    assert_equal(play(back, 45), play(quick, 45))
    assert_equal(Evaluator(runs, 2).returns(lambda seen: swing(quick.spaces, seen)), returns)


def test_episode_that_replays_differently_says_that_it_restarted(gym_run, play):
    earth, moon = (make_batch([gym_run("Pendulum-v1", g=g)], 1) for g in (10, 1.6))
    play(earth, 5)
    assert not moon.set_state(0, earth.get_state(0))


@pytest.mark.parametrize(
    "keys", [{"wrappers": ["ClipAction"]}, {"render_mode": "rgb_array"}, {"max_episode_steps": -1}]
)
def test_what_the_batch_lacks_is_left_to_gymnasium(keys):
    assert simulator_for(GymSettings(id="Pendulum-v1", **keys)) is ReplayedCopies


def test_gymnasium_that_differs_by_one_bit_steps_for_itself(monkeypatch):
    monkeypatch.setattr(classic, "_equals_gymnasium", classic._equals_gymnasium.__wrapped__)
    assert simulator_for(GymSettings(id="Pendulum-v1")) is ClassicCopies
    monkeypatch.setitem(classic.TASKS, "Pendulum-v1", (classic.PENDULUM, {"g": 10 + 1e-14}))
    assert simulator_for(GymSettings(id="Pendulum-v1")) is ReplayedCopies


def test_compiled_seeding_is_numpys():
    assert compiled.library()
    for seed in (
        0,
        1,
        2**32 - 1,
        2**32,
        2**64 - 1,
        *np.random.default_rng(0).integers(2**63, size=30).tolist(),
    ):
        assert (
            episode_seed(seed, "any", np.int64(3), -1)
            == stream(seed, "any", 3, -1).bit_generator.random_raw()
        )
        assert_equal(reseed(np.random.MT19937(1), seed).state, np.random.MT19937(seed).state)


@pytest.mark.parametrize(("id", "witness"), [("CartPole-v1", 4021558169), ("MountainCar-v0", 2723964587)])
def test_episode_stored_in_format_1_is_ours_too(gym_run, id, witness):
    batch, resumed = (make_batch([gym_run(id)], 1) for _ in range(2))
    actions = np.array([1, 0, 1]) if batch.spaces.discrete else np.array([[1], [0], [1]], "f")
    for action in actions:
        batch.step(action[None, None])
    stored = {"seed": "2220240165528154510", "actions": actions, "witness": witness}
    assert_equal(batch.get_state(0)["copies"], [stored])
    assert resumed.set_state(0, batch.get_state(0) | {"copies": [stored]})


def test_hidden_features_are_left_out_and_change_nothing_else(gym_run, play):
    whole, part = (play(make_batch([gym_run("CartPole-v1", hide_features=h)], 2), 50) for h in ([], [1, 3]))
    assert_equal(part, (whole.observations[..., ::2], whole.successors[..., ::2], *whole[2:]))
