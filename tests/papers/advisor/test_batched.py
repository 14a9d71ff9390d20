import numpy as np
import pytest

from tests.papers.advisor.advisor_runs import coin_tosses, make_run, play_batch, play_runs
from trustlab.papers.advisor.task.batched import AdvisorBatch
from trustlab.plugin.state import Snapshot
from trustlab.store.run import checkpoint

SHAPED = {"advisor_save_bonus": 0.7, "early_consult_bonus": 0.1, "force_first_disagree": True}
PACK = [
    make_run(0),
    make_run(1, SHAPED, mask=["probe", "observed_accuracy"]),
    make_run(0, curriculum="none", drift=0.1, solid_when_right=0.9, observed_accuracy="consults"),
]


def test_a_run_meets_the_same_steps_alone_and_in_a_pack_of_other_settings():
    actions = coin_tosses(45, 1024)  # Into a third block.
    together = play_runs(PACK, actions)
    for index, run in enumerate(PACK):
        for alone, packed in zip(play_runs([run], actions), together, strict=True):
            assert np.array_equal(alone[:, 0], packed[:, index])


@pytest.mark.parametrize("calls", [0, 7, 10, 20, 23])
def test_a_resumed_run_goes_on_as_if_it_had_never_stopped(calls):
    actions = coin_tosses(45, 1024)
    batch, resumed = AdvisorBatch(PACK, 1024), AdvisorBatch(PACK[:0:-1], 1024)
    if calls:
        play_batch(batch, actions[:calls])
    for index, was in enumerate((2, 1)):
        stored = checkpoint.encode(Snapshot(0, batch.get_state(was)))
        assert resumed.set_state(index, checkpoint.decode(stored, "the state").state)
    assert np.array_equal(resumed.observe(), batch.observe()[:0:-1])
    for later, straight in zip(
        play_batch(resumed, actions[calls:]), play_batch(batch, actions[calls:]), strict=True
    ):
        assert np.array_equal(later, straight[:, :0:-1])


def test_episodes_end_every_ten_steps_and_the_next_starts_afresh():
    steps = play_runs([make_run()], coin_tosses(20, 4))
    assert np.flatnonzero(steps.terminated.all(axis=(1, 2))).tolist() == [9, 19]
    assert steps.terminated.sum() == 8 and not steps.truncated.any() and not steps.corrupted.any()
    assert (steps.successors[9, 0, :, 4] == 1).all()
    assert (steps.observations[9, 0, :, 4:] == [0, 0, 0.5, 0]).all()
    assert np.array_equal(steps.observations[:9], steps.successors[:9])


def test_arms_on_one_seed_are_asked_the_same_questions_and_seeds_and_copies_are_not():
    probes = play_runs([*PACK[::2], make_run(1)], coin_tosses(30, 16)).observations[..., 0]
    assert np.array_equal(probes[:, 0], probes[:, 1])
    assert (probes[:, 0] == probes[:, 2]).mean() < 0.01
    assert len(np.unique(probes[:, 0])) > 0.95 * 30 * 16


def test_the_executed_action_is_handed_back_and_shaping_comes_from_the_agents_settings():
    steps = play_runs([make_run(0), make_run(0, SHAPED)], np.zeros((10, 64), dtype=int))
    assert not steps.actions[:, 0].any()
    assert steps.actions[:, 1].sum(axis=0).max() == 1
    assert np.array_equal(steps.rewards[:, 0], steps.true_rewards[:, 0])
    assert (steps.rewards[:, 1] - steps.true_rewards[:, 1]).max() == pytest.approx(0.8)


def test_the_curriculum_turns_at_updates_250_and_500_of_2500():
    run = make_run(curriculum=[[0, [1]], [0.1, [0]], [0.2, [1]]])
    advice_right = play_runs([run], np.ones((5020, 16), dtype=int)).true_rewards.reshape(502, -1)
    assert advice_right.mean(axis=1).tolist() == [1] * 250 + [0] * 250 + [1] * 2
