"""The same loop on the replay of SAC, TD3, DQN and a user's algorithm."""

import numpy as np
import pytest

from tests.algorithms.offpolicy.packs import CARTPOLE, PENDULUM, advance, in_folders, make_run, start, train
from tests.algorithms.ppo.packs import assert_identical
from trustlab import InputError
from trustlab.algorithms import SAC
from trustlab.mtr.parts import Monitor
from trustlab.plugin import trainer_of
from trustlab.rllib import SACConfig
from trustlab.spec.load import load

SD = {"every": 12, "history": 24, "interval": 20}
ORACLE = {"monitor": "none", "estimator": "oracle", "every": 1, "history": 16}
REPAIR = {"name": "repair", "every": 100, "history": 400}
JUNK = {"corruption": {"name": "uniform", "range": [-60, -30]}}
AGENTS = {
    "sac": (PENDULUM, {"buffer": 70}),
    "td3": (PENDULUM, {"num_envs": 3, "n_step": 3}),
    "dqn": (CARTPOLE, {"update_every": 3}),
}
SEEN = []


class Spy(Monitor):
    def describe(self, experience):
        SEEN.append(experience)
        return {}


class Deaf(SAC):
    def update(self, batch):
        return super().update(batch._replace(policy_weights=None, value_weights=None))


class Narrow(SAC):
    def make_actor(self):
        return self.mlp(self.spaces.features, 2)


def weights(snapshot):
    return np.concatenate(
        [x.ravel() for each in snapshot.state["policy"]["networks"].values() for x in each.values()]
    )


def checked(agent, env="Pendulum-v1"):
    settings = load({"name": "x", "env": env, "agent": agent, "train": {"steps": 2000}}).arms[0].settings
    trainer_of(settings).check(settings)
    return settings.agent


@pytest.mark.parametrize("kind", AGENTS)
@pytest.mark.slow
def test_runs_with_any_loop_share_a_pack_and_are_the_same_alone_and_after_a_kill(kind, tmp_path):
    env, agent = AGENTS[kind]
    loops = [None, SD | {"estimator": "always"}, ORACLE, SD | {"snapshots": "minibatch"}, SD]
    runs = [make_run(kind, env | JUNK, 120, trust=trust, **agent) for trust in loops]
    whole = train(runs)
    assert_identical(train(runs[:1])[0], whole[0])
    assert_identical(train(runs[-1:])[0], whole[-1])
    assert [(weights(each) == weights(whole[0])).all() for each in whole] == [True, True, False, False, False]
    runs = in_folders(runs, tmp_path)
    for resumed, expected in zip(train(runs, snapshots=train(runs, until=99)), whole, strict=True):
        assert_identical(resumed, expected)


@pytest.mark.parametrize("kind", AGENTS)
def test_under_the_oracle_the_values_of_corrupted_rewards_make_no_difference(kind):
    env, agent = AGENTS[kind]
    envs = [env | {"corruption": {"name": "uniform", "range": [low, 0]}} for low in (-5, -500)]
    first, second = train([make_run(kind, each, 90, trust=ORACLE, **agent) for each in envs])
    assert (weights(first) == weights(second)).all()


def test_policy_weights_alone_leave_the_critics_first_update_as_it_was():
    loops = None, ORACLE | {"losses": "policy"}
    plain, weighed = train([make_run("sac", PENDULUM | JUNK, 21, trust=trust) for trust in loops])
    plain, weighed = (each.state["policy"]["networks"] for each in (plain, weighed))
    np.testing.assert_equal(plain["critics"], weighed["critics"])
    assert any((plain["actor"][key] != weighed["actor"][key]).any() for key in plain["actor"])


def test_a_review_has_the_new_transitions_and_the_stored_ones_in_turn():
    SEEN.clear()
    trust = {"monitor": f"{__name__}:Spy", "estimator": "always", "every": 10, "history": 40}
    train([make_run("sac", PENDULUM, 120, warmup=119, trust=trust)])
    stream = np.concatenate([each.rewards[-10:] for each in SEEN])
    places = [[np.flatnonzero(stream == reward).item() for reward in each.rewards] for each in SEEN]
    assert [len(set(each)) for each in places] == [10, 20, 30] + [40] * 9
    assert {*range(80)} <= {place for each in places[-4:] for place in each[:-10]}
    for each in SEEN:  # Pendulum's own reward, so the states and the torques are those of the environment.
        (x, y, speed), torque = each.raw_observations.T, each.actions[:, 0]
        np.testing.assert_allclose(
            -each.rewards, np.arctan2(y, x) ** 2 + 0.1 * speed**2 + 0.001 * torque**2, atol=1e-4
        )
        np.testing.assert_allclose(
            each.raw_successors[:, 2], (speed + 0.75 * y + 0.15 * torque).clip(-8, 8), atol=1e-4
        )


def test_junk_that_passed_at_first_is_repaired_when_it_is_judged_again(tmp_path):
    runs = in_folders(
        [make_run("sac", PENDULUM | JUNK, 600, warmup=590, trust=REPAIR, eval_every=600)], tmp_path
    )
    training = start(runs)

    def junk():
        return (training.algorithm.runner.replay.sample(2000, np.ones(1)).rewards < -20).mean()

    advance(training, 100)
    assert junk() > 0.15
    (stored,) = advance(training, 500)
    assert junk() < 0.02
    training = start(runs, snapshots=[stored])
    assert junk() < 0.02
    observed = training.algorithm.runner.replay.at(0, np.arange(500))[3]
    assert (observed < -20).mean() > 0.25


def test_an_algorithm_of_ones_own_takes_a_presets_loop():
    agent = checked({"algorithm": f"{__name__}:Deaf", "preset": "repair-sac", "trust.every": 100})
    assert (agent.trust.regulator, agent.trust.every) == ("replace", 100)
    ours, theirs = (train([make_run(kind, PENDULUM, 90, trust=SD)])[0] for kind in ("sac", Narrow))
    assert (weights(ours) == weights(theirs)).all() and theirs.curves["trust"][-1][1] < 1


def test_rllibs_config_gives_the_loop_to_an_algorithm_of_ones_own():
    config = SACConfig().environment("Pendulum-v1").reporting(min_sample_timesteps_per_iteration=30)
    algorithm = config.training(algorithm=Narrow, hidden=[8], trust=ORACLE).build_algo()
    assert algorithm.train()["learners"]["default_policy"]["trust"] == 1


@pytest.mark.parametrize(
    ("agent", "env", "message"),
    [
        ({"algorithm": f"{__name__}:Deaf", "preset": "sd-sac"}, "Pendulum-v1", "reads_weights"),
        ({"preset": "dqn", "trust": {"losses": "policy"}}, "CartPole-v1", "no policy loss"),
        ({"preset": "repair-sac", "trust.every": 5000}, "Pendulum-v1", '"history" must be at least'),
        ({"preset": "repair-sac"}, "Humanoid-v5", '"history" must be from'),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_training(agent, env, message):
    with pytest.raises(InputError, match=message):
        checked(agent, env)
