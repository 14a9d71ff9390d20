import numpy as np
import pytest

from tests.algorithms.ppo.packs import PATHS, assert_identical, make_run, train, vector
from trustlab.algorithms.schedules import Schedules, factor
from trustlab.errors import InputError
from trustlab.spec.load import load

SMALL = {"rollout": 32, "epochs": 2, "minibatch": 16, "hidden": [8], "lr": 0.02}
NUMBERS = {"clip": 0.02, "value_clip": 0.01, "target_kl": 1e-3, "entropy_weight": 0.5, "critic_lr": 0.01}


def weights(path="fused", **agent):
    return vector(train([make_run("Pendulum-v1", 128, **SMALL | agent)], path)[0])


def test_factors_are_joined_by_lines_and_level_outside_their_points():
    shares = [0, 0.25, 0.5, 0.75, 1]
    assert [factor((0, 2, 1), share) for share in shares] == [0, 1, 2, 1.5, 1]
    assert [factor(((0.25, 4), (0.5, 4), (0.5, 1), (0.7, 2)), share) for share in shares] == [4, 4, 1, 2, 2]


@pytest.mark.parametrize("name", [name for name in Schedules.model_fields if name != "params"])
@pytest.mark.parametrize("path", ["fused", "graph"])
def test_a_schedule_multiplies_its_setting(name, path):
    plain = NUMBERS | {"lr_decay": False} | ({"critic_lr": None} if name == "lr" else {})
    less = make_run("Pendulum-v1", 1, **SMALL | plain).settings.agent.numbers()[name] / 4
    scheduled = weights(path, **plain, schedule={name: [0.25, 0.25]})
    rounding = 1e-5 * ((name, path) == ("adam_eps", "graph"))  # That takes another of torch's Adams.
    np.testing.assert_allclose(scheduled, weights(path, **plain | {name: less}), rtol=0, atol=rounding)
    assert abs(scheduled - weights(path, **plain)).max() > rounding


def test_a_schedule_for_the_learning_rate_replaces_its_decay():
    np.testing.assert_array_equal(weights(schedule={"lr": [1, 0]}), weights())
    np.testing.assert_array_equal(weights(schedule={"lr": [1, 1]}), weights(lr_decay=False))


def test_a_loss_is_given_its_params_as_scheduled():
    own = {"loss": "tests.algorithms.ppo.mine:kl_penalty", "params": {"beta": 2}}
    (snapshot,) = train([make_run("CartPole-v1", 128, **SMALL, **own, schedule={"params": {"beta": [0, 1]}})])
    assert snapshot.curves["beta"] == [(32, 0), (64, 0.5), (96, 1), (128, 1.5)]


@pytest.mark.parametrize("path", PATHS)
def test_runs_with_other_schedules_and_limits_share_a_pack_unchanged(path):
    agents = [{}, NUMBERS | {"schedule": {"clip": [1, 0], "gamma": [0.5, 1]}}, {"adam_betas": [0.5, 0.9]}]
    runs = [make_run("Pendulum-v1", 128, **SMALL | agent) for agent in agents]
    packed = train(runs, path, snapshots=train(runs, path, until=64))
    for run, snapshot in zip(runs, packed, strict=True):
        assert_identical(train([run], path)[0], snapshot)
    learners = [each.state["learner"] for each in packed]
    steps = [
        each["steps"] if path == "fused" else each["optimizers"]["optimizer"][0]["step"] for each in learners
    ]
    assert steps[1] < steps[0] == 16


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ({"clipp": [1, 0]}, "clip"),
        ({"clip": [1]}, "schedule.clip"),
        ({"clip": [1, [1, 0]]}, "either factors"),
        ({"clip": [[1, 0], [0, 1]]}, "must not fall"),
        ({"clip": [[0, 1], [100_000, 0]]}, "share of training"),
        ({"gamma": [1, 2]}, "past 1"),
        ({"target_kl": [1, 0]}, "set that to a number"),
        ({"params.beta": [1, 0]}, "agent.params.beta; set that"),
    ],
)
def test_a_schedule_that_cannot_be_followed_is_refused(schedule, message):
    with pytest.raises(InputError, match=message):
        load(
            {
                "name": "s",
                "env": "CartPole-v1",
                "agent": {"schedule": schedule},
                "train": {"steps": 1},
                "seeds": 1,
            }
        )
