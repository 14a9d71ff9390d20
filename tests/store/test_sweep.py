import csv
import json
import math
import shutil

import numpy as np
import pytest

import trustlab
from tests.sweeps import ADVISOR, stored, trained
from trustlab import InputError
from trustlab.plugin.state import Snapshot
from trustlab.store.results.scores import score
from trustlab.store.run import checkpoint
from trustlab.store.run.records import Record

FIXED = ADVISOR | {"agent": "always-own"}


def table(sweep):
    with (sweep.path / "results.csv").open(newline="") as file:
        return list(csv.reader(file))


def test_the_file_and_the_data_frame_hold_the_same_values_at_full_precision(tmp_path):
    sweep = trained(FIXED | {"agent": "random"}, tmp_path)
    header, *rows = table(sweep)
    frame = trustlab.load("small", tmp_path).results
    assert header == list(frame.columns) == ["arm", "seed", "condition", "metric", "value"]
    assert len(rows) == 3 * 5 * 5 and [float(row[-1]) for row in rows] == list(frame.value)


def test_a_name_is_no_formula_in_the_file_and_is_itself_in_the_data_frame(tmp_path):
    sweep = trained(FIXED | {"name": "acc@r=0.2", "arms": {'=1+1,"x"': None}, "seeds": 1}, tmp_path)
    assert table(sweep)[1][0] == '\'=1+1,"x"'
    assert set(trustlab.load("acc@r=0.2", tmp_path).results.arm) == {'=1+1,"x"'}


def test_a_changed_spec_neither_shows_old_runs_nor_deletes_them(tmp_path):
    before = table(trained(FIXED, tmp_path))
    assert stored(FIXED, tmp_path, ["agent=always-advisor"]).results.empty
    again = stored(FIXED, tmp_path)
    again.write_results()
    assert table(again) == before


def test_lost_seeds_are_counted_among_1001_and_have_rows_of_nan(tmp_path):
    sweep = stored(FIXED | {"seeds": 1001}, tmp_path)
    [arm] = sweep.arms
    for run in arm.runs:
        lost = {5: {"diverged": True}, 6: {"error": "boom"}}.get(run.seed)
        record = Record(run.seed, {}, 0, **lost or {"tests": {arm.result_key: {"r=0.5": {"composite": 0.5}}}})
        sweep.runs.save(run.id, record)
    assert sweep.counts == {"done": 999, "diverged": 1, "failed": 1, "training": 0, "pending": 0}
    assert len(sweep.results) == 1001 and list(sweep.results[sweep.results.value.isna()].seed) == [5, 6]
    assert [seed for seed, value in sweep.scores(arm).items() if math.isnan(value)] == [5, 6]


def test_a_copied_and_renamed_folder_opens_whole(tmp_path):
    sweep = trained(FIXED, tmp_path / "a")
    shutil.copytree(sweep.path, tmp_path / "b" / "renamed")
    assert trustlab.load("renamed", tmp_path / "b").results.equals(sweep.results)


@pytest.mark.parametrize("name", ["sweep.json", "runs/*/record.json"])
def test_a_newer_format_is_refused(tmp_path, name):
    path = next(trained(FIXED, tmp_path).path.glob(name))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3, "novelty": 1}))
    with pytest.raises(InputError, match=r"is in format 3.*upgrade"):
        print(trustlab.load("small", tmp_path).results)


def test_an_unknown_sweep_suggests_a_known_one(tmp_path):
    stored(FIXED, tmp_path)
    with pytest.raises(InputError, match='did you mean "small"'):
        trustlab.load("smal", tmp_path)


def test_a_checkpoint_returns_what_it_was_given_and_notices_every_truncation():
    state = {"w": np.arange(6, dtype=np.float32).reshape(2, 3), "deep": [{"n": 2**100, "x": None, "f": 0.1}]}
    content = checkpoint.encode(Snapshot(7, state, {"loss": [(1, 0.5)]}, notes=["a"]))
    back = checkpoint.decode(content, "here")
    assert (back.steps, back.curves, back.notes) == (7, {"loss": [(1, 0.5)]}, ["a"])
    assert back.state["deep"] == state["deep"] and back.state["w"].tobytes() == state["w"].tobytes()
    for length in range(0, len(content), 7):
        with pytest.raises(checkpoint.DamagedCheckpoint, match="here is damaged"):
            checkpoint.decode(content[:length], "here")


def test_a_score_averages_the_plain_conditions_and_the_slope_is_a_difference():
    metrics = {
        "r=0.2": {"composite": 0.5},
        "r=0.8": {"composite": 0.75},
        "r=0.8,inverted": {"composite": 0.0},
    }
    assert (score(metrics, "composite"), score(metrics, "slope")) == (0.625, 0.25)
    assert score(metrics, "composite", "r=0.8,inverted") == 0
    assert math.isnan(score({"clean": {"return": math.inf}}, "return"))
