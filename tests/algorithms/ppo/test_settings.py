import pytest

from trustlab.errors import InputError
from trustlab.spec.load import load


def settings_of(agent, env="CartPole-v1"):
    spec = {"name": "ppo", "env": {"id": env}, "agent": agent, "train": {"steps": 4096}, "seeds": 1}
    return load(spec).arms[0].settings


@pytest.mark.parametrize(
    ("agent", "env", "message"),
    [
        ({"preset": "adaptive"}, "CartPole-v1", "can only shape trustlab/Advisor-v0"),
        ({"preset": "ppo"}, "trustlab/Belief-v0", "no actions to learn"),
        ({"rollout": 32}, "CartPole-v1", "an update has only 32 samples"),
        ({"num_envs": 4096}, "CartPole-v1", "an update may have 2,097,152 samples"),
        ({"num_envs": 512, "epochs": 100}, "CartPole-v1", "over all its epochs"),
        ({"hidden": []}, "CartPole-v1", "agent.hidden"),
        ({"gamma": 1.5}, "CartPole-v1", "agent.gamma"),
    ],
)
def test_settings_that_cannot_be_trained_are_refused(agent, env, message):
    with pytest.raises(InputError, match=message):
        settings_of(agent, env)


def test_numbers_and_trust_loops_share_a_pack_but_other_shapes_do_not():
    shape = settings_of({}).shape()
    assert settings_of({"preset": "sd-ppo", "lr": 1, "gamma": 0.5, "lr_decay": False}).shape() == shape
    for other in (
        {"hidden": [8]},
        {"epochs": 3},
        {"eval_episodes": 2},
        {"trust": {"snapshots": "minibatch"}},
    ):
        assert settings_of(other).shape() != shape
