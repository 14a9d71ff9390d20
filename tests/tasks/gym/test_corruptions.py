import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from trustlab.envs.corruptions import CorruptRewards
from trustlab.plugin import Run, Train
from trustlab.tasks.gym.batched import make_batch
from trustlab.tasks.gym.rewards import Corrupter
from trustlab.tasks.gym.seeds import episode_seed
from trustlab.tasks.gym.settings import CORRUPTIONS, CorruptionSettings

STEPS, COPIES, TRUE = 10_000, 5, 100.0
ODD_STEPS = {"feature": 1, "above": 0.5}


def corrupt(*corruptions, seed=0, steps=STEPS):
    """Told rewards and flags `[runs, steps]`. The true reward is 100 and feature 1 is the step's parity."""
    settings = [given and CorruptionSettings.model_validate(given) for given in corruptions]
    corrupter = Corrupter(settings, [seed] * len(settings), steps, COPIES)
    results = []
    for step in np.arange(STEPS).reshape(-1, COPIES):
        seen = np.zeros((len(settings), COPIES, 2))
        seen[..., 1] = step % 2
        results.append(corrupter(np.full(seen.shape[:2], TRUE), seen, seen, 1 - seen))
    return tuple(np.hstack(part) for part in zip(*results, strict=True))


@pytest.mark.parametrize(
    ("given", "eligible", "rate", "law"),
    [
        ("phased", np.s_[3000:7000], 0.3, stats.uniform(-1, 2)),
        ({"name": "uniform", "range": [2, 5]}, np.s_[:], 0.3, stats.uniform(2, 3)),
        (
            {"name": "state", "range": [2, 5], "region": ODD_STEPS},
            np.s_[3001:7000:2],
            0.3,
            stats.uniform(2, 3),
        ),
        ("gaussian", np.s_[:], 1, stats.norm(TRUE, 0.5)),
        ({"name": "biased", "region": ODD_STEPS}, np.s_[1::2], 0.3, stats.uniform(-10, 10)),
        (
            {"name": "phased", "rate": 0.7, "window": [0, 0.5], "range": [0, 9]},
            np.s_[:5000],
            0.7,
            stats.uniform(0, 9),
        ),
    ],
)
def test_corruption_keeps_to_its_window_region_rate_and_law(given, eligible, rate, law):
    (told,), (hit,) = corrupt(given)
    assert hit[eligible].sum() == hit.sum()
    assert hit[eligible].mean() == pytest.approx(rate, abs=0.03)
    assert_array_equal(told != TRUE, hit)
    assert stats.kstest(told[hit], law.cdf).pvalue > 0.001
    assert len(set(told[hit])) == hit.sum()


def test_inverted_negates_exactly_the_first_three_tenths():
    assert corrupt("inverted")[0][0].tolist() == [-TRUE] * 3000 + [TRUE] * 7000


def test_window_to_the_end_covers_the_last_rollouts_extra_steps():
    assert corrupt("gaussian", steps=STEPS - 100)[1].all()


def test_runs_of_a_pack_are_corrupted_each_in_its_own_way():
    pack = [None, "inverted", "phased", "own_tasks:shifted", {"name": "biased", "region": ODD_STEPS}]
    for given, told in zip(pack, corrupt(*pack)[0], strict=True):
        assert_array_equal(told, corrupt(given)[0][0])
    assert (corrupt("phased", seed=1)[1] != corrupt("phased")[1]).any()


def test_own_corruption_gets_its_options_and_counts_where_it_changed_a_reward():
    (told,), (hit,) = corrupt({"name": "own_tasks:shifted", "window": [0.5, 1], "options": {"by": 7}})
    assert_array_equal(told, TRUE + 7 * hit)
    assert not hit[:5000].any()
    assert hit[5000:].mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.filterwarnings("ignore:.*is out of date")
@pytest.mark.parametrize("name", CORRUPTIONS)
def test_wrapper_corrupts_as_a_run_does(gym_run, play, name):
    steps = play(make_batch([gym_run("HalfCheetah-v4", seed=2, steps=300, corruption=name)], 1), 300)
    env = CorruptRewards(gymnasium.make("HalfCheetah-v4"), name, steps=300, seed=2)
    env.reset(seed=episode_seed(2, "environment", 0, 0))
    outcomes = [env.step(action.clip(-1, 1)) for action in steps.actions[:, 0, 0]]
    assert steps.corrupted.any()
    assert [reward for _, reward, *_ in outcomes] == steps.rewards.ravel().tolist()
    assert [info["true_reward"] for *_, info in outcomes] == steps.true_rewards.ravel().tolist()
    assert [info["corrupted"] for *_, info in outcomes] == steps.corrupted.ravel().tolist()


def test_window_is_a_share_of_the_horizon_however_long_the_run(gym_run, play):
    whole = gym_run("Pendulum-v1", steps=100, corruption="inverted")
    part = Run(whole.settings.replacing(train=Train(steps=50, horizon=100)), 0)
    assert play(make_batch([part], 1), 50).corrupted.ravel().tolist() == [True] * 30 + [False] * 20
