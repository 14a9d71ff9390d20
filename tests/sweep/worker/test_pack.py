"""Packs trained in this process: resuming, isolating a failure, and bad storage."""

import resource
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.sweeps import ADVISOR, stored, trained
from trustlab import InputError, SweepError
from trustlab.sweep.commands.evaluate import evaluate
from trustlab.sweep.driver.dispatch import Dispatcher
from trustlab.sweep.driver.progress import Progress
from trustlab.sweep.messages import failures, mixed_versions
from trustlab.sweep.planning.jobs import cut, missing
from trustlab.sweep.worker.pack import Pack, PackRequest, train_here

WORLD = {
    "name": "world",
    "env": {"id": "world:World"},
    "agent": {"rollout": 32, "minibatch": 32, "epochs": 1},
    "train": {"steps": 64},
    "seeds": 3,
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("world.py"), tmp_path)
    monkeypatch.chdir(tmp_path)


def records(sweep):
    sweep.forget()
    return [sweep.record(run) for arm in sweep.arms for run in arm.runs]


def checkpoint(sweep, seed):
    return sweep.path / "runs" / sweep.arms[0].runs[seed].id / "checkpoint.npz"


def train_part(sweep, fraction, seeds=(0, 1, 2)):
    arms = sweep.arms
    sweep.adopt([replace(arm, fraction=fraction, seeds=seeds) for arm in arms])
    train_here(sweep)
    sweep.adopt(arms)


def test_raising_seeds_trains_only_the_new_ones():
    before = records(trained(ADVISOR, "a"))
    more = stored(ADVISOR | {"seeds": 5}, "a")
    assert [job.run.seed for job in missing(more)] == [3, 4]
    train_here(more)
    assert records(more)[:3] == before and more.results.equals(trained(ADVISOR | {"seeds": 5}, "b").results)


def test_other_conditions_need_no_training():
    sweep = trained(ADVISOR, "a")
    written = checkpoint(sweep, 0).stat().st_mtime_ns
    other = trained(ADVISOR, "a", ["eval.reliabilities=[0.35]"])
    assert set(other.results.condition) == {"r=0.35"} and checkpoint(other, 0).stat().st_mtime_ns == written


def test_evaluate_adds_conditions_and_later_seeds_get_them_too():
    assert evaluate(trained(ADVISOR, "a"), ["eval.reliabilities=[0.35, 0.8]"]) == ["r=0.35"]
    results = trained(ADVISOR | {"seeds": 4}, "a").results
    direct = trained(ADVISOR | {"seeds": 4}, "b", ["eval.reliabilities=[0.35]"]).results
    assert results.condition.nunique() == 6
    assert list(results[results.condition == "r=0.35"].value) == list(direct.value)


def test_evaluate_tests_a_gymnasium_policy_on_a_changed_environment():
    sweep = trained(WORLD, "a")
    with pytest.raises(InputError, match="pay"):
        evaluate(sweep, ["eval.variants={typo: {pey: 3}}"])
    assert evaluate(sweep, ["eval.variants={same: {}, rich: {pay: 3}}"]) == ["final,same", "final,rich"]
    again = trained(WORLD, "a")
    same, rich = (again.scores(again.arms[0], condition=f"final,{name}") for name in ("same", "rich"))
    assert any(same.values()) and rich == pytest.approx({seed: 3 * value for seed, value in same.items()})
    assert again.scores(again.arms[0]) == sweep.scores(sweep.arms[0])


def test_runs_left_at_different_steps_end_as_if_never_stopped():
    sweep = stored(ADVISOR, "a")
    train_part(sweep, 0.3)
    train_part(sweep, 0.6, seeds=(1,))
    pack = Pack(PackRequest.of(sweep, missing(sweep)))
    while not pack.work(60).finished:
        pass
    sweep.forget()
    whole = trained(ADVISOR, "b")
    assert sweep.results.equals(whole.results)
    assert all(sweep.runs.curves(run.id) == whole.runs.curves(run.id) for run in sweep.arms[0].runs)


def test_an_earlier_rung_of_a_finished_run_is_replayed_without_losing_its_checkpoint():
    finished, fresh = trained(ADVISOR, "a"), stored(ADVISOR, "b")
    kept = checkpoint(finished, 0).read_bytes()
    for sweep in (finished, fresh):
        train_part(sweep, 0.5)
    half = replace(fresh.arms[0], fraction=0.5)
    assert finished.scores(half) == fresh.scores(half) and checkpoint(finished, 0).read_bytes() == kept


def test_a_truncated_checkpoint_costs_its_own_run_only_and_says_so():
    sweep = stored(ADVISOR, "a")
    train_part(sweep, 0.5)
    checkpoint(sweep, 1).write_bytes(checkpoint(sweep, 1).read_bytes()[:1000])
    status = Pack(PackRequest.of(sweep, missing(sweep))).work(600)
    sweep.forget()
    assert len(status.warnings) == 1 and f"{checkpoint(sweep, 1)} is damaged" in status.warnings[0]
    assert sweep.results.equals(trained(ADVISOR, "b").results)


def test_a_write_that_fails_stops_clearly_and_keeps_the_last_checkpoint():
    sweep = stored(ADVISOR, "a")
    train_part(sweep, 0.5)
    kept, limits = checkpoint(sweep, 0).read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(SweepError, match=r"could not store a run: .*checkpoint\.npz"):
            train_here(sweep)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert checkpoint(sweep, 0).read_bytes() == kept and not list(sweep.path.rglob("*.part"))
    assert trained(ADVISOR, "a").results.equals(trained(ADVISOR, "b").results)


def test_a_run_that_raises_leaves_the_others_of_its_pack_unharmed():
    spec = WORLD | {"env": {"id": "world:World", "corruption": "world:spoil"}}
    arms = {"sound": None, "broken": {"env.corruption.options.broken": True}}
    sweep = stored(spec | {"arms": arms}, "a")
    assert len(cut(missing(sweep), workers=1)) == 1
    train_here(sweep)
    assert (sweep.counts["done"], sweep.counts["failed"]) == (3, 3)
    assert sweep.results.dropna().equals(trained(spec | {"arms": {"sound": None}}, "b").results)
    [message] = failures(sweep, {run.id: sweep.record(run).error for run in sweep.arms[1].runs})
    assert "broken seed 0 and 2 more failed" in message and "this corruption is broken" in message


def test_a_diverged_run_is_counted_and_not_tried_again_and_its_pack_is_unharmed():
    sweep = trained(ADVISOR | {"grid": {"agent.advisor_save_bonus": [0.7, 1e38]}}, "a")
    assert (sweep.counts["done"], sweep.counts["diverged"], missing(sweep)) == (3, 3, [])
    assert list(sweep.results.dropna().value) == list(trained(ADVISOR, "b").results.value)


@pytest.mark.parametrize("module", ["world", "my-world", "01_world"])
def test_edited_code_is_trained_anew_and_a_stored_sweep_keeps_the_code_it_had(tmp_path, module):
    source = (tmp_path / "world.py").rename(tmp_path / f"{module}.py")
    spec = WORLD | {"env": {"id": f"{module}:World"}}
    old = stored(spec, "a")
    source.write_text(source.read_text().replace("self.pay * float(action)", "-7.0"))
    new = trained(spec | {"name": "edited"}, "a")
    train_here(old)
    assert set(new.results.value) == {-56} and old.results.value.min() >= 0 and old.counts["done"] == 3


def test_changed_versions_within_a_sweep_are_pointed_out():
    sweep = stored(ADVISOR, "a")
    train_part(sweep, 0.5, seeds=(0,))
    run = sweep.arms[0].runs[0]
    record = sweep.runs.record(run.id)
    record.provenance["numpy"] = "1.0"
    sweep.runs.save(run.id, record)
    train_here(sweep)
    assert "resumed with numpy 1.0 →" in records(sweep)[0].notes[0]
    assert "numpy 1.0 →" in next(mixed_versions(sweep))


@pytest.mark.parametrize(
    ("seeds", "workers", "sizes"), [(10, 2, [5, 5]), (3, 8, [1, 1, 1]), (150, 2, [37, 38] * 2)]
)
def test_packs_are_even_and_keep_every_worker_busy(seeds, workers, sizes):
    assert [len(pack) for pack in cut(missing(stored(ADVISOR | {"seeds": seeds}, "a")), workers)] == sizes


def dispatch(sweep, workers=lambda: 1):
    return Dispatcher(sweep, iter([missing(sweep)]), workers)


def run_one_by_one(dispatcher):
    while order := dispatcher.next("trial"):
        pack = Pack(order)
        while not dispatcher.report("trial", pack.work(0)) and not dispatcher.stopping:
            pass


def test_a_sweep_stops_when_its_first_runs_all_fail_alike():
    sweep = stored(WORLD | {"env": {"id": "world:World", "needs": "absent"}, "seeds": 40}, "a")
    run_one_by_one(dispatcher := dispatch(sweep))
    assert dispatcher.fatal == "the first 5 runs all failed alike, so the rest were not started"
    assert sweep.counts["failed"] == 5 and len(list(failures(sweep, dispatcher.failed))) == 1


def test_one_broken_arm_that_happens_to_go_first_stops_nothing():
    sweep = stored(WORLD | {"arms": {"broken": {"env.needs": "absent"}, "sound": None}, "seeds": 6}, "a")
    run_one_by_one(dispatcher := dispatch(sweep))
    assert (dispatcher.fatal, sweep.counts["failed"], sweep.counts["done"]) == (None, 6, 6)


def test_a_long_pack_is_shared_out_at_a_checkpoint_when_workers_join():
    sweep, workers = stored(ADVISOR | {"train": {"steps": 10**9}, "seeds": 4}, "a"), [1]
    dispatcher = dispatch(sweep, lambda: workers[0])
    pack = Pack(replace(dispatcher.next("first"), checkpoint_seconds=0))
    assert not dispatcher.report("first", pack.work(0)) and not dispatcher.report("first", pack.work(0))
    workers[0] = 2
    assert dispatcher.report("first", pack.work(0))
    pack.close()
    halves = [dispatcher.next(trial).jobs for trial in ("second", "third")]
    assert [[job.run.seed for job in half] for half in halves] == [[0, 1], [2, 3]]
    assert all(job.reached == sweep.runs.snapshot(job.run.id).steps > 0 for half in halves for job in half)


def test_a_pack_that_is_restarted_after_some_runs_ended_does_only_the_rest():
    sweep = stored(ADVISOR, "a")
    dispatcher = dispatch(sweep)
    order = dispatcher.next("trial")
    lost = Pack(order)
    while not (status := lost.work(0)).ended:
        dispatcher.report("trial", status)
    dispatcher.report("trial", status)
    lost.work(0)  # A second run ends, and its worker dies before it can say so.
    assert dispatcher.report("trial", Pack(order).work(600)) and dispatcher.next("other") is None
    assert [record.attempts for record in records(sweep)] == [1, 1, 2] and sweep.counts["done"] == 3


FAILING = """
def train(settings, seed):
    yield from ({"return": step} for step in (1, 2, 3))
    raise ArithmeticError

if __name__ == "__main__":
    for report in train({}, 0):
        print(f"return={report['return']}")
"""


@pytest.mark.parametrize("agent", [{"function": "failing:train"}, {"command": "python failing.py"}])
def test_a_failed_run_keeps_its_curve_and_gains_no_checkpoint(agent):
    Path("failing.py").write_text(FAILING)
    sweep = trained({"name": "failing", "agent": agent, "seeds": 1}, "a")
    [run] = sweep.arms[0].runs
    assert sweep.counts["failed"] == 1 and sweep.runs.snapshot(run.id) is None
    assert sweep.runs.curves(run.id) == {"return": [(1, 1), (2, 2), (3, 3)]}
    assert sweep.record(run).reported_steps == 3


def test_progress_ends_at_100_percent(capsys):
    progress = Progress(sweep := stored(ADVISOR, "a"))
    progress.begin(jobs := missing(sweep))
    for job in jobs:
        progress.end(job, failed=False)
        progress.show([])
    progress.close()
    lines = capsys.readouterr().err.splitlines()
    assert lines[0].startswith(" 33% trained") and lines[-1] == "100% trained: 3 of 3 runs done"
