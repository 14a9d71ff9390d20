import pytest

from trustlab.tasks.gym.direct import TASKS, DirectCopies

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
    ],
)
def test_direct_loop_equals_gymnasium_and_resumes_from_its_state(both_ways, play, id, keywords):
    ours, theirs = both_ways(id, max_episode_steps=25, **keywords)
    resumed, _ = both_ways(id, max_episode_steps=25, **keywords)
    assert isinstance(ours._simulator, DirectCopies)
    assert bits(play(ours, 32)) == bits(play(theirs, 32))
    assert resumed.set_state(0, theirs.get_state(0)) and resumed.set_state(1, ours.get_state(1))
    assert bits(play(resumed, 5, seed=1)) == bits(play(theirs, 5, seed=1))


@pytest.mark.parametrize("id", ["InvertedDoublePendulum-v5", "Reacher-v5"])
def test_rare_roundings_of_squares_and_lengths_are_gymnasiums(both_ways, play, id):
    ours, theirs = both_ways(id)
    assert bits(play(ours, 600)) == bits(play(theirs, 600))
