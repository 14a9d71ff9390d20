from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError
from sklearn.metrics import roc_auc_score

from tests.papers.mtr.rollouts import biased, context, make_loop, play, rollout
from trustlab.errors import InputError
from trustlab.papers.mtr.trust import diagnostics
from trustlab.papers.mtr.trust.loop import _build, metrics
from trustlab.papers.mtr.trust.parts import Estimator, Monitor, Regulator
from trustlab.papers.mtr.trust.settings import BUILT_IN, PRESETS, TrustSettings
from trustlab.spec.load import load

EXAMPLE = Path(__file__).parents[3] / "examples" / "own_parts"


def last(preset, **trust):
    return play(make_loop(preset, interval=300, **trust), range(7))[-1]


class Overconfident(Estimator):
    def estimate(self, experience, descriptors):
        return np.full(len(experience.rewards), 1.5)


class Terse(Monitor):
    def describe(self, experience):
        return {"mean": experience.rewards.mean()}


class Plain(Monitor):
    def describe(self, experience):
        return {"reward": experience.rewards}


def test_self_diagnosis_weights_the_policy_loss_and_leaves_the_rest():
    verdict = last("sd-ppo")
    assert verdict.policy_weights.std() > 0.1 and (verdict.value_weights == 1).all()
    assert (verdict.rewards == biased(rollout(6), 0.3)[0].rewards).all()
    assert verdict.logged["trust"] == pytest.approx(verdict.policy_weights.mean())
    assert verdict.logged["drift_trusted"] < verdict.logged["drift"] < verdict.logged["drift_distrusted"]


def test_weights_are_one_until_there_are_four_actors():
    verdicts = play(make_loop(interval=100), range(5))
    assert [(verdict.policy_weights == 1).all() for verdict in verdicts] == [True] * 4 + [False]


def test_the_ablation_weights_both_losses():
    assert (last("sd-ppo", losses="both").value_weights == last("sd-ppo").policy_weights).all()


def test_the_controls_shuffle_the_same_weights_or_take_their_mean():
    weights, shuffled = last("sd-ppo").policy_weights, last("sd-shuffled").policy_weights
    assert sorted(shuffled) == sorted(weights) and abs(np.corrcoef(weights, shuffled)[0, 1]) < 0.2
    np.testing.assert_allclose(last("sd-constant").policy_weights, weights.mean(), rtol=1e-6)


def test_the_oracle_silences_exactly_the_corrupted_samples():
    assert (last("oracle-ppo").policy_weights == ~biased(rollout(6), 0.3)[1]).all()


@pytest.mark.parametrize("preset", sorted(set(PRESETS) - {"oracle-ppo"}))
def test_no_other_preset_sees_which_samples_are_corrupted(preset):
    told, misled = make_loop(preset, interval=100), make_loop(preset, interval=100)
    for loop in (told, misled):
        play(loop, range(4), n=128)
    experience, corrupted = biased(rollout(4, 128), 0.3)
    np.testing.assert_equal(told.review(experience, corrupted), misled.review(experience, ~corrupted))


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("stop", [0, 5])
def test_a_restored_loop_goes_on_to_the_bit(preset, stop):
    whole, restored = make_loop(preset, interval=300), make_loop(preset, interval=300)
    play(whole, range(stop), n=128)
    state = whole.get_state()
    expected = play(whole, range(stop, 8), n=128)
    restored.set_state(state)
    np.testing.assert_equal(play(restored, range(stop, 8), n=128), expected)
    np.testing.assert_equal(restored.get_state(), whole.get_state())


def test_auroc_agrees_with_scikit_learn_even_where_trust_crowds_near_its_ends():
    random = np.random.default_rng(0)
    corrupted = random.random(5000) < 0.3
    trust = 1 / (1 + np.exp(random.normal(8 * corrupted - 12, 8)))
    trust[:500] = random.integers(0, 2, 500)
    counts = diagnostics.tally(trust[:99], corrupted[:99]) + diagnostics.tally(trust[99:], corrupted[99:])
    assert diagnostics.auroc(counts) == pytest.approx(roc_auc_score(corrupted, -trust), abs=1e-4)


def test_auroc_covers_the_corruptions_window_alone():
    loop = make_loop("oracle-ppo", window_of_corruption=(600, 700))
    play(loop, [0])
    assert metrics(loop.get_state()) == {}
    play(loop, [1, 2])
    assert loop.get_state()["detection"].sum() == 100
    assert metrics(loop.get_state()) == {"corruption_auroc": 1}


def test_the_example_of_own_parts_loads_and_detects(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    agent = load(EXAMPLE / "sweep.yaml").arms[0].settings.agent
    assert agent.imports() == ["surprise:Surprise", "surprise:Bell", "surprise:Shrink"]
    loop = make_loop(**agent.trust.model_dump())
    assert play(loop, range(3))[-1].rewards.min() > -4
    assert metrics(loop.get_state())["corruption_auroc"] > 0.85


@pytest.mark.parametrize(
    ("trust", "message"),
    [
        ({"monitor": "nowhere:Part"}, "nowhere:Part. can't be imported"),
        (
            {"monitor": "tests.papers.mtr.test_loop:Overconfident"},
            "subclass of trustlab.mtr.parts.Monitor",
        ),
        ({"estimator": "tests.papers.mtr.test_loop:Overconfident"}, "outside 0 to 1"),
        ({"monitor": "tests.papers.mtr.test_loop:Terse"}, "one value for each sample"),
        ({"monitor": "tests.papers.mtr.test_loop:Plain"}, 'needs a descriptor named "drift"'),
    ],
)
def test_a_faulty_part_is_named_with_its_fault(trust, message):
    with pytest.raises(InputError, match=message):
        play(make_loop(**trust), [0])


@pytest.mark.parametrize(
    ("trust", "message"),
    [
        ({"monitor": "dynamic"}, "use dynamics, recurrence"),
        ({"descriptors": ["consensus"]}, "add drift"),
        ({"regulator": "repair"}, "set monitor to recurrence"),
        ({"monitor": "none"}, "set monitor to dynamics"),
        ({"window": 3}, "greater than or equal to 4"),
        ({"interval": 0}, "greater than or equal to 1"),
    ],
)
def test_settings_that_cannot_work_are_refused(trust, message):
    with pytest.raises(ValidationError, match=message):
        TrustSettings(**trust)


@pytest.mark.parametrize("role", [Monitor, Estimator, Regulator])
def test_every_name_has_a_class_of_its_own(role):
    names = BUILT_IN[role.__name__.lower()]
    assert len({type(_build(name, role, context())) for name in names}) == len(names)
