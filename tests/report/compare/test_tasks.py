"""Several tasks: each one's verdict, and an overall one that is free of their scales."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from tests.report.compare.test_ranking import LUCK, NOISE, shown
from trustlab.errors import InputError
from trustlab.report.compare.ranking import compare
from trustlab.report.compare.scores import Score, Scores
from trustlab.report.compare.sentences import answer


def scores(higher_is_better=True, **tasks):
    rows = [
        Score(arm, seed, float(value), task)
        for task, arms in tasks.items()
        for arm, values in arms.items()
        for seed, value in enumerate(values)
    ]
    return Scores(rows, higher_is_better=higher_is_better)


def test_each_tasks_verdict_is_corrected_for_the_number_of_tasks():
    gaps = np.array([0.1, 1, 2, 3, 1.5])
    p = stats.ttest_1samp(gaps, 0).pvalue
    idle = {"a": NOISE, "b": NOISE[::-1]}
    table = scores(lucky={"a": LUCK + gaps, "b": LUCK}, x=idle, y=idle, z=idle)
    lucky = compare(table).to_json()["by_task"]["lucky"]
    [pair] = lucky["pairs"]
    assert p < 0.05 and (pair["p"], pair["p_holm"]) == approx((p, 4 * p))
    assert (pair["verdict"], lucky["tests"]) == ("not distinguishable", 4)
    alone = compare(table, task="lucky")
    assert (alone.pairs[0].p_holm, alone.pairs[0].verdict) == (approx(p), "better")
    assert "If you picked it by its scores" in shown(alone)
    with pytest.raises(InputError, match='did you mean "lucky"'):
        compare(table, task="luky")


def test_one_tasks_scale_sways_the_pooled_order_and_never_the_overall_one():
    def judged(stretch):
        small = {"a": NOISE + 2, "b": NOISE[::-1] + 1}
        return compare(scores(x=small, y=small, z={"a": stretch(NOISE - 2), "b": stretch(NOISE[::-1] + 2)}))

    plain, stretched = judged(lambda x: x / 100), judged(lambda x: 1e3 * x**3)
    assert (plain.to_json()["order"], stretched.to_json()["order"]) == (["a", "b"], ["b", "a"])
    assert plain.to_json()["overall"] == stretched.to_json()["overall"]
    assert stretched.ranking == ["a", "b"] and stretched.verdicts[0].improvement.value == approx(2 / 3)
    assert answer(stretched).endswith("Task by task, a is better on x and y; worse on z.")


def test_no_mean_over_tasks_of_different_scales_is_printed_and_the_json_keeps_it():
    found = compare(scores(up={"a": NOISE + 500}, down={"a": NOISE - 1096}))
    assert found.to_json()["arms"]["a"]["mean"] == approx(-297.98) and "-29" not in shown(found)
    assert answer(found).startswith("a has a mean value of -1,095.98 (") and answer(found).endswith("on up.")


def test_an_arm_that_wins_each_task_on_shared_seeds_wins_overall():
    task = {"old": LUCK, "new": LUCK + 2 + NOISE}
    found = compare(scores(x=task, y=task))
    assert found.verdicts[0].p_holm > 0.05 and found.verdicts[0].verdict == "better"
    assert answer(found).startswith("new is better than old on each of the 2 tasks")
    [edge] = compare(scores(False, x=task, y=task), baseline="old").verdicts
    assert (edge.a, edge.verdict, edge.improvement.value) == ("new", "worse", approx(0.4))


def test_an_arm_that_fails_more_often_is_not_better_overall():
    steady = {"flashy": NOISE + 9, "steady": NOISE[::-1]}
    found = compare(scores(x=steady, y=steady | {"flashy": [*(NOISE[:4] + 9), math.nan]}))
    assert found.to_json()["overall"]["best"] == "steady" and found.verdicts[0].verdict == "undecided"


def test_a_task_that_an_arm_lacks_leaves_the_other_tasks_judged():
    found = compare(scores(x={"a": NOISE + 9, "b": NOISE[::-1]}, y={"a": NOISE}), baseline="b")
    assert found.verdicts[0].tasks == {"x": "better", "y": "undecided"}
    assert found.verdicts[0].verdict == "undecided" and "can't be compared" in shown(found)


def test_with_many_arms_the_overall_best_meets_every_other_on_each_task():
    random = np.random.default_rng(0)
    tasks = {task: {f"arm{i}": random.normal(size=5) for i in range(8)} for task in "xyz"}
    found = compare(scores(**tasks))
    assert {on.tests for on in found.by_task.values()} == {3 * 28} and found.overall.tests == 28
    assert {verdict for edge in found.verdicts for verdict in edge.tasks.values()} == {"not distinguishable"}
