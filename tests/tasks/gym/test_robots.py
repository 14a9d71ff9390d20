import mujoco
import numpy as np
import pytest
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv

from trustlab.tasks.gym.batched import make_batch
from trustlab.tasks.gym.settings import GymSettings
from trustlab.tasks.gym.stepping import direct, simulator_for
from trustlab.tasks.gym.stepping.direct import TASKS, DirectCopies
from trustlab.tasks.gym.stepping.replayed import ReplayedCopies

pytestmark = pytest.mark.filterwarnings("ignore:.*is out of date")
WHOLE = {"exclude_current_positions_from_observation": False}
UNUSUAL = WHOLE | {"ctrl_cost_weight": 0.3, "reset_noise_scale": 0.05}
FALLS = UNUSUAL | {"healthy_reward": 0.7, "healthy_z_range": [0.6, 1.38], "terminate_when_unhealthy": False}


def bits(steps):
    return [part.tobytes() for part in steps]


@pytest.mark.parametrize(
    ("id", "keywords"),
    [
        *((id, {}) for id, robot in TASKS.items() if not robot.planar),
        ("Swimmer-v5", UNUSUAL | {"forward_reward_weight": 2, "frame_skip": 2}),
        ("Ant-v4", FALLS | {"use_contact_forces": True, "contact_force_range": [-2, 30]}),
        ("Ant-v5", FALLS | {"include_cfrc_ext_in_observation": False, "forward_reward_weight": 0.3}),
        ("Ant-v5", {"healthy_z_range": [0.55, 0.8], "contact_cost_weight": 0.1}),
        ("Humanoid-v4", FALLS),
        ("Humanoid-v5", FALLS | {"include_cvel_in_observation": False, "contact_cost_range": [0.01, 0.1]}),
        (
            "HumanoidStandup-v5",
            UNUSUAL | {"include_cinert_in_observation": False, "impact_cost_weight": 1e-5},
        ),
        ("Reacher-v5", {"reward_dist_weight": 0.3, "reward_control_weight": 0.7}),
        ("Pusher-v5", {"reward_dist_weight": 0.3, "reward_control_weight": 0.7, "reward_near_weight": 2}),
        ("InvertedDoublePendulum-v5", {"healthy_reward": 3}),
        ("Hopper-v5", {"hide_features": [0, 7]}),
    ],
)
def test_direct_loop_equals_gymnasium_and_resumes_from_its_state(gym_run, both_ways, play, id, keywords):
    ours, theirs = both_ways(id, max_episode_steps=25, **keywords)
    resumed = make_batch([gym_run(id, seed, max_episode_steps=25, **keywords) for seed in (3, 2**62)], 2)
    assert isinstance(ours._simulator, DirectCopies)
    assert bits(play(ours, 32)) == bits(play(theirs, 32))
    assert resumed.set_state(0, theirs.get_state(0)) and resumed.set_state(1, ours.get_state(1))
    assert bits(play(resumed, 5, seed=1)) == bits(play(theirs, 5, seed=1))


@pytest.mark.parametrize("id", ["InvertedDoublePendulum-v5", "Reacher-v5"])
def test_rare_roundings_of_squares_and_lengths_are_gymnasiums(both_ways, play, id):
    ours, theirs = both_ways(id)
    assert bits(play(ours, 600)) == bits(play(theirs, 600))


@pytest.fixture
def untried(monkeypatch):
    """Each choice of a simulator makes its trial anew, and leaves no verdict for other tests."""
    monkeypatch.setattr(direct, "_equals_gymnasium", direct._equals_gymnasium.__wrapped__)


def disturb(monkeypatch, by):
    """MuJoCo's steps come to depend on more of its data, as a Humanoid's do on the time in MuJoCo 3.8."""
    step = mujoco.mj_step

    def disturbed(model, data, nstep=1):
        data.qvel[-1] += by(data)
        step(model, data, nstep)

    monkeypatch.setattr(mujoco, "mj_step", disturbed)


@pytest.mark.parametrize("id", ["Humanoid-v5", "Hopper-v5"])
def test_each_copy_has_its_own_clock_which_resumes_to_the_bit(both_ways, play, monkeypatch, untried, id):
    disturb(monkeypatch, lambda data: data.time)
    (ours, theirs), (resumed, _) = both_ways(id), both_ways(id)
    assert isinstance(ours._simulator, DirectCopies)
    assert bits(play(ours, 12)) == bits(play(theirs, 12))
    assert all(resumed.set_state(run, ours.get_state(run)) for run in (0, 1))
    assert bits(play(resumed, 5, seed=1)) == bits(play(theirs, 5, seed=1))


def test_gymnasium_steps_a_task_whose_motion_depends_on_what_copies_share(monkeypatch, untried):
    disturb(monkeypatch, lambda data: 1e-9 * data.qacc[0])
    assert simulator_for(GymSettings(id="Hopper-v5")) is ReplayedCopies


def test_gymnasium_steps_a_task_that_it_has_changed_and_a_stored_episode_restarts(monkeypatch, untried):
    task = GymSettings(id="Hopper-v5")
    before = simulator_for(task)(task, 1)
    before.reset(0, 0)
    before.step(np.zeros((1, 3)))
    monkeypatch.setattr(HopperEnv, "control_cost", lambda self, action: 0.0)
    after = simulator_for(task)(task, 1)
    assert (type(before), type(after)) == (DirectCopies, ReplayedCopies)
    assert not after.set_state(0, before.get_state(0))
