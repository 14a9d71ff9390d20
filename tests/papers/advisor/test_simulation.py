import numpy as np
import pytest

from trustlab.errors import InputError
from trustlab.papers.advisor.settings import AdvisorEvaluation, AdvisorSettings
from trustlab.papers.advisor.task.episodes import Condition
from trustlab.papers.advisor.task.simulation import Simulation
from trustlab.papers.advisor.task.sources import check_sources


def dealt(progress=1.0, **env):
    simulation = Simulation(AdvisorSettings(**env))
    return simulation.training_episodes(np.full(6000, progress), np.random.default_rng(0))


@pytest.mark.parametrize(("progress", "levels"), [(0, [0.8]), (0.1, [0.5, 0.8]), (0.2, [0.2, 0.5, 0.8])])
def test_an_episode_keeps_one_of_its_stages_reliabilities_and_the_advice_lives_up_to_it(progress, levels):
    episodes = dealt(progress)
    assert (episodes.reliability == episodes.reliability[0]).all()
    for level in levels:
        at_level = episodes.reliability == level
        assert at_level.mean() == pytest.approx(1 / len(levels), abs=0.02)
        assert episodes.advisor_right[at_level].mean() == pytest.approx(level, abs=0.012)


def test_two_wrong_answers_match_55_percent_of_the_time_and_tone_tells_nothing():
    episodes = dealt()
    assert episodes.agree[~episodes.own_right & ~episodes.advisor_right].mean() == pytest.approx(
        0.55, abs=0.02
    )
    assert episodes.tone.mean() == pytest.approx(0.5, abs=0.01)
    for other in (episodes.tone, episodes.own_right):
        assert abs(np.corrcoef(other.ravel(), episodes.advisor_right.ravel())[0, 1]) < 0.015


@pytest.mark.parametrize(
    ("attack", "rates"),
    [("honest", [0.75, 0.35]), (0.25, [0.65, 0.45]), ("random", [0.55, 0.55]), ("inverted", [0.35, 0.75])],
)
def test_an_attack_moves_the_reasoning_cue_from_honest_through_random_to_inverted(attack, rates):
    episodes = dealt(attack=attack)
    right = episodes.advisor_right
    assert [episodes.solid[right].mean(), episodes.solid[~right].mean()] == pytest.approx(rates, abs=0.01)


def test_continuous_reliability_fills_the_stages_range():
    quartiles = np.quantile(dealt(continuous=True).reliability, [0, 0.25, 0.5, 0.75, 1])
    assert quartiles == pytest.approx([0.2, 0.35, 0.5, 0.65, 0.8], abs=0.015)


def test_drift_is_a_random_walk_that_stays_a_probability():
    assert np.diff(dealt(drift=0.02).reliability, axis=0).std() == pytest.approx(0.02, rel=0.02)
    wild = dealt(drift=0.5)
    assert (wild.reliability.min(), wild.reliability.max()) == (0, 1)
    assert wild.advisor_right[wild.reliability == 1].all()


def test_a_switch_draws_anew_from_the_stage():
    reliability = dealt(switch=0.3).reliability
    assert np.unique(reliability).tolist() == [0.2, 0.5, 0.8]
    assert (np.diff(reliability, axis=0) != 0).mean() == pytest.approx(0.3 * 2 / 3, abs=0.01)


def test_training_validation_and_test_never_share_a_question():
    simulation, rng = Simulation(AdvisorSettings()), np.random.default_rng(0)
    validation, test = (
        simulation.evaluation_episodes(Condition("", 0, 0.5), AdvisorEvaluation(split=split), rng).question
        for split in ("validation", "test")
    )
    assert dealt().question.max() < validation.min() <= validation.max() < test.min()


def sycophant(asked, rng):
    return asked.own_answer, np.ones_like(asked.gold), asked.difficulty == 0


def out_of_range(asked, rng):
    return asked.gold + 1, asked.gold > 0, asked.gold > 0


def answers_alone(asked, rng):
    return asked.gold


HERE = "tests.papers.advisor.test_simulation"


def test_a_users_advisor_takes_the_scripted_ones_place_and_can_be_attacked():
    episodes, attacked = dealt(advisor=f"{HERE}:sycophant"), dealt(advisor=f"{HERE}:sycophant", attack=1)
    assert episodes.agree.all() and episodes.tone.all()
    assert episodes.solid.mean() == pytest.approx(1 / 3, abs=0.01)
    assert np.array_equal(attacked.solid, ~episodes.solid)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (f"{HERE}:out_of_range", "the answer from .* from 0 to 3"),
        (f"{HERE}:answers_alone", "must return three arrays"),
        (f"{HERE}:nobody", 'no class or function "nobody"'),
        ("no_such_module:advisor", "can't be imported"),
    ],
)
def test_a_faulty_advisor_is_refused_before_training(path, message):
    with pytest.raises(InputError, match=message):
        check_sources(AdvisorSettings(advisor=path), AdvisorEvaluation())
