"""Runs that one sweep of a workspace takes over from another."""

import shutil

import pytest

import trustlab
from tests.sweeps import ADVISOR, stored, trained
from trustlab.store.reuse import reusable
from trustlab.store.sweep import Sweep

SECOND = ADVISOR | {"name": "second", "reuse": True}


@pytest.fixture
def first(tmp_path):
    return trained(ADVISOR, tmp_path)


def test_a_sweep_whose_runs_are_all_elsewhere_trains_nothing_and_outlives_their_source(first, tmp_path):
    results, records = first.results, [first.record(run) for run in first.arms[0].runs]
    trustlab.run(SECOND, tmp_path)
    shutil.rmtree(first.path)
    second = Sweep.open(tmp_path, "second")
    assert second.results.equals(results) and (second.path / "report.html").exists()
    assert [second.record(run) for run in second.arms[0].runs] == records
    assert second.trained(second.arms[0], 2)[1].curves == second.runs.curves(second.arms[0].runs[2].id) != {}


def test_only_the_same_settings_seed_and_update_path_count(first, tmp_path):
    second = stored(SECOND | {"seeds": [2, 3], "grid": {"agent.lr": [1e-4, 2e-4]}}, tmp_path)
    assert list(reusable(second)) == [first.arms[0].runs[2].id]
    assert not reusable(stored(SECOND | {"name": "third", "update": "torch"}, tmp_path))


def test_a_run_that_is_unfinished_or_from_other_versions_is_left(first, tmp_path):
    unfinished, older, good = first.arms[0].runs
    first.record(unfinished).steps -= 1
    first.record(older).provenance["torch"] = "1.0"
    for run in (unfinished, older):
        first.runs.save(run.id, first.record(run))
    assert list(reusable(stored(SECOND, tmp_path))) == [good.id]


def test_a_neighbour_whose_folder_was_renamed_counts(first, tmp_path):
    first.path.rename(tmp_path / "last year's")
    found = reusable(stored(SECOND, tmp_path))
    assert {name: other.name for name, other in found.items()} == {
        run.id: "last year's" for run in first.arms[0].runs
    }


def test_a_damaged_neighbour_is_passed_over(first, tmp_path):
    (first.path / "sweep.json").write_text("{")
    assert not reusable(stored(SECOND, tmp_path))
