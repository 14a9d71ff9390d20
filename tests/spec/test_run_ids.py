"""Run ids: what they cover, what they leave out, and that they never change."""

import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sweeps import ADVISOR
from trustlab import InputError
from trustlab.spec.load import load
from trustlab.spec.resolve import restore
from trustlab.spec.sections import Outline
from trustlab.streams import stream

QUICK = settings(derandomize=True, max_examples=60, deadline=None, database=None)
VALUES = {
    "agent.lr": st.floats(1e-6, 1),
    "agent.epochs": st.integers(1, 20),
    "agent.force_first_disagree": st.booleans(),
    "agent.hidden": st.lists(st.integers(1, 99), min_size=1, max_size=3),
    "train.steps": st.integers(1, 10**9),
}
GRIDS = st.fixed_dictionaries(
    {}, optional={key: st.lists(v, min_size=1, max_size=3, unique_by=str) for key, v in VALUES.items()}
)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 5) | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["id", "a.b", "name", ""]), inner)
    ),
    max_leaves=4,
)
KEYS = [*Outline.model_fields, "env.id", "env.mask", "env.curriculum", "agent.preset", "agent.trust"]


def ids(spec, *assignments):
    return [run.id for arm in load(spec, assignments).arms for run in arm.runs]


@QUICK
@given(GRIDS, st.lists(st.integers(0, 2**62), min_size=1, max_size=3, unique=True))
def test_a_grid_gives_each_combination_once_and_each_survives_storage(grid, seeds):
    arms = load(ADVISOR | {"grid": grid, "seeds": seeds}).arms
    assert len(arms) == len({arm.name for arm in arms}) == math.prod(map(len, grid.values()))
    assert len({run.id for arm in arms for run in arm.runs}) == len(arms) * len(seeds)
    for arm in arms:
        restored = restore(json.loads(arm.settings.model_dump_json()), arm.settings.defaults)
        assert restored.fingerprint == arm.settings.fingerprint


@QUICK
@given(st.fixed_dictionaries({}, optional=VALUES))
def test_a_run_is_the_same_from_an_arm_a_grid_or_set(chosen):
    by_arm = ids(ADVISOR | {"arms": {"any name": chosen}})
    by_grid = ids(ADVISOR | {"name": "other", "grid": {key: [chosen[key]] for key in reversed(chosen)}})
    assert by_arm == by_grid == ids(ADVISOR, *(f"{key}={json.dumps(value)}" for key, value in chosen.items()))


@settings(QUICK, max_examples=400)
@given(st.sampled_from(KEYS), ANYTHING, st.sampled_from(["top", "arm", "grid", "set"]))
def test_any_value_anywhere_loads_or_is_refused_in_words(key, value, where):
    added = {"top": {key: value}, "arm": {"arms": {"a": {key: value}}}, "grid": {"grid": {key: [value]}}}
    try:
        spec = load(ADVISOR | added.get(where, {}), [f"{key}={json.dumps(value)}"] if where == "set" else [])
    except InputError as refusal:
        assert str(refusal).startswith(("the spec: ", "--set "))
    else:
        assert spec.arms


def test_evaluation_and_a_default_written_out_change_no_id():
    assert ids(ADVISOR, "eval.episodes=7", "agent.clip=0.2", "description=words") == ids(ADVISOR)


def test_an_id_follows_the_content_of_a_data_file_and_not_its_path(tmp_path):
    def with_records(name, content):
        (tmp_path / name).write_text(content)
        return ids(ADVISOR, f"env.records={tmp_path / name}", "env.own_model=me")

    assert with_records("a.csv", "one") == with_records("b.csv", "one") != with_records("c.csv", "two")


def test_no_two_seeds_or_purposes_share_a_stream():
    draws = [
        stream(seed, name, *index).integers(2**62, size=50)
        for seed in (0, 1, 42, 43)
        for name in ("environment", "evaluation")
        for index in ((), (0,), (1,))
    ]
    assert len({value for draw in draws for value in draw}) == 50 * len(draws)


def test_a_character_that_json_writes_as_two_escapes_is_one_and_a_half_is_refused():
    assert load(ADVISOR, [f"metric={json.dumps('🎲')}", "goal=max"]).metric == "🎲"
    with pytest.raises(InputError, match="not valid YAML"):
        load(ADVISOR, ['agent.trust="\\ud800"'])


def test_a_negative_number_in_a_list_is_no_flag():
    assert load({"name": "s", "agent": {"command": "true", "bounds": [-1, 0]}}).arms
