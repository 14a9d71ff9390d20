"""A user's own loss and network keep every promise that the built-in ones do."""

import inspect

import numpy as np
import pytest

from tests.algorithms.ppo import mine
from tests.algorithms.ppo.packs import assert_identical, make_run, train
from trustlab.errors import InputError, Notice
from trustlab.spec.load import load
from trustlab.store.run import checkpoint
from trustlab.trainers.packed import PPOTrainer

MINE = "tests.algorithms.ppo.mine:"
SMALL = {"num_envs": 2, "rollout": 15, "epochs": 2, "minibatch": 16, "eval_every": 60, "lr": 0.01}
PENDULUM, CARTPOLE = (
    {"id": "Pendulum-v1", "max_episode_steps": 20},
    {"id": "CartPole-v1", "max_episode_steps": 14},
)
IMAGES = {"id": MINE + "Cue", "shape": [3, 3, 2]}
KL = {"loss": MINE + "kl_penalty", "params": {"beta": 0.5}}
CASES = {
    "loss": (PENDULUM, KL),
    "loss with trust": (PENDULUM, {"loss": MINE + "clipped", "trust": {"window": 4, "interval": 30}}),
    "network with trust": (PENDULUM, {"network": MINE + "normed", "trust": {"window": 4, "interval": 30}}),
    "both": (CARTPOLE, KL | {"network": MINE + "normed"}),
    "noise and batch statistics": (CARTPOLE, {"network": MINE + "Noisy", "target_kl": 0.01}),
    "convolution": (IMAGES | {"actions": "mixed"}, {"network": MINE + "Convolutional"}),
    "uncapturable": (PENDULUM, KL | {"loss": MINE + "branching"}),
}


def runs_of(case):
    env, agent = CASES[case]
    return [make_run(env, 120, seed, **SMALL | agent) for seed in range(3)]


@pytest.mark.slow
@pytest.mark.parametrize("path", ["fused", "torch"])
@pytest.mark.parametrize("case", CASES)
def test_a_run_is_the_same_alone_in_a_pack_and_resumed(case, path):
    runs = runs_of(case)
    packed = train(runs, path)
    assert not any(snapshot.diverged for snapshot in packed)
    assert bool(packed[0].notes) == ((case, path) == ("uncapturable", "fused"))
    assert_identical(train(runs[2:], path)[0], packed[2])
    halves = [
        checkpoint.decode(checkpoint.encode(half), "half") for half in train(runs[1::-1], path, until=60)
    ]
    for resumed, whole in zip(train(runs[1::-1], path, snapshots=halves), packed[1::-1], strict=True):
        assert_identical(resumed, whole)


def test_numbers_in_params_share_a_pack_and_named_numbers_become_curves():
    own = SMALL | KL | {"network": MINE + "normed"}
    runs = [make_run(CARTPOLE, 60, **own | {"params": {"beta": beta}}) for beta in (0, 2.5)]
    packed = train(runs)
    assert [snapshot.curves["beta"] for snapshot in packed] == [[(30, 0), (60, 0)], [(30, 2.5), (60, 2.5)]]
    np.testing.assert_allclose(packed[1].curves["kl"], packed[1].curves["approx_kl"], atol=1e-7)
    assert_identical(train(runs[1:])[0], packed[1])


def test_what_a_network_reads_reaches_it_whatever_its_pack():
    runs = [make_run(CARTPOLE, 30, **SMALL, network=MINE + "normed", params={"width": n}) for n in (5, 6)]
    assert [each.state["policy"]["networks"]["actor"]["1.weight"].shape for each in train(runs)] == [
        (5, 4),
        (6, 4),
    ]


def test_a_run_whose_loss_overflows_is_frozen_and_leaves_the_others_alone():
    own = SMALL | KL | {"network": MINE + "Noisy"}
    runs = [make_run(PENDULUM, 120, **own | {"params": {"beta": beta}}) for beta in (1e38, 0.5)]
    broken, sound = train(runs)
    assert broken.diverged and np.isfinite(PPOTrainer().policy(runs[0], broken)(np.ones((1, 3)))).all()
    assert_identical(train(runs[1:])[0], sound)


@pytest.mark.slow
def test_a_convolutional_network_learns_from_images_under_a_loss_of_its_own():
    agent = SMALL | KL | {"network": MINE + "Convolutional", "num_envs": 8, "minibatch": 60, "gamma": 0}
    run = make_run(IMAGES, 1200, **agent)
    (snapshot,) = train([run])
    assert snapshot.curves["return"][-1][1] == 10
    images = np.stack([np.full((3, 3, 2), sign) for sign in (-1, 1)])
    assert PPOTrainer().policy(run, snapshot)(images).tolist() == [0, 1]


def line_of(function, offset=0):
    return f"mine.py line {inspect.getsourcelines(function)[1] + offset}"


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ({"loss": MINE + "misspelt"}, f"{line_of(mine.misspelt, 1)}: .*AttributeError.*logprob"),
        (
            {"loss": MINE + "unreduced"},
            rf"{line_of(mine.unreduced)}: .*shape \[16\], and should be one number",
        ),
        ({"loss": MINE + "constant"}, "no gradient"),
        ({"loss": MINE + "kl_penalty"}, f'{line_of(mine.kl_penalty, 3)}: .*"agent.params.beta" is not set'),
        ({"loss": MINE + "kl_penalti"}, 'did you mean "kl_penalty"'),
        (KL | {"entropy_weight": 0.01}, r'read params\["entropy_weight"\]'),
        ({"network": MINE + "one_too_many"}, r"as the actor it gives \[2, 3\] .* should give \[2, 2\]"),
        ({"network": MINE + "mismatched"}, rf"{line_of(mine.mismatched)}: .*\(2x8 and 9x2\)"),
        ({"network": MINE + "Noisy", "minibatch": 29}, "more than 1 value per channel"),
        ({"network": MINE + "Remembering"}, "changes its own state while it is evaluated"),
    ],
)
def test_a_fault_is_shown_before_training_at_the_users_line(agent, message):
    with pytest.raises(InputError, match=message):
        PPOTrainer().check(make_run(CARTPOLE, 30, **SMALL | agent).settings)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (KL | {"loss": MINE + "branching"}, f"eager torch.*{line_of(mine.branching, 2)}, it needs"),
        (KL | {"params": {"beta": 1, "betta": 2}}, 'nothing seems to read "agent.params.betta"'),
    ],
)
def test_what_is_slow_or_unread_is_pointed_out(agent, message):
    with pytest.warns(Notice, match=message):
        PPOTrainer().check(make_run(CARTPOLE, 30, **SMALL | agent).settings)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ({"params": {"beta": 1}}, "name one"),
        ({"network": MINE + "normed", "hidden": [3]}, "agent.hidden is for"),
    ],
)
def test_a_setting_that_could_have_no_effect_is_refused(agent, message):
    with pytest.raises(InputError, match=message):
        load({"name": "s", "env": "CartPole-v1", "agent": agent, "train": {"steps": 1}, "seeds": 1})
