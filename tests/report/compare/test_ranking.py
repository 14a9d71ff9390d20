import json
import math

import numpy as np
import pytest
from pytest import approx
from rich.console import Console
from scipy import stats

from trustlab.errors import InputError
from trustlab.report.compare.ranking import compare
from trustlab.report.compare.scores import Score, Scores
from trustlab.report.compare.sources import read_scores
from trustlab.report.terminal import render

LUCK = np.array([0.0, 30, -20, 10, -40])
NOISE = np.array([0.1, -0.2, 0.3, 0, -0.1])


def scores(higher_is_better=True, **arms):
    rows = [Score(arm, seed, float(value)) for arm in arms for seed, value in enumerate(arms[arm])]
    return Scores(rows, higher_is_better=higher_is_better)


def shown(comparison):
    console = Console(width=120)
    with console.capture() as capture:
        console.print(render(comparison))
    json.dumps(comparison.to_json(), allow_nan=False)
    return capture.get()


@pytest.fixture
def read(tmp_path):
    def read(*contents, **options):
        paths = [tmp_path / f"{index}.csv" for index in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content)
        return read_scores(paths, **options)

    return read


def test_shared_seeds_are_paired_and_welch_is_still_shown():
    [pair] = compare(scores(old=LUCK, new=LUCK + 2 + NOISE)).pairs
    assert pair.paired and pair.sentence.startswith("new is better than old") and pair.welch.p > 0.9


def test_other_seeds_are_not_paired_and_the_sentence_says_how_many_would_tell():
    rows = [*scores(old=LUCK).rows, *(Score("new", 9 + i, v + 20) for i, v in enumerate(LUCK))]
    [pair] = compare(Scores(rows)).pairs
    assert not pair.paired and pair.verdict == "not distinguishable"
    assert "About 31 seeds an arm" in pair.sentence  # 2 × (2.8 × 27 / 20)² + 2


def test_lower_can_be_better():
    comparison = compare(scores(False, big=LUCK + 200 + NOISE, small=LUCK), baseline="small")
    assert comparison.best == "small" and comparison.arms["small"].worst == 30
    assert (comparison.pairs[0].verdict, comparison.pairs[0].improvement.value) == ("worse", 0)


@pytest.mark.parametrize("failure", [math.nan, math.inf])
def test_an_arm_with_a_failed_seed_is_shown_counted_and_never_best(failure):
    comparison = compare(scores(flashy=[*(NOISE[:4] + 99), failure], steady=NOISE * 2))
    flashy = comparison.to_json()["arms"]["flashy"]
    assert comparison.best == "steady" and (flashy["n"], flashy["failed_seeds"]) == (4, [4])
    assert comparison.pairs[0].verdict == "undecided" and "1 failed" in shown(comparison)


def test_arms_that_wholly_failed_give_no_best():
    comparison = compare(scores(a=[math.nan] * 2, b=[math.nan] * 2))
    assert comparison.best is None and "can't be compared" in shown(comparison)


def test_five_spread_seeds_give_a_wide_interval():
    comparison = compare(scores(a=LUCK))
    assert comparison.to_json()["arms"]["a"]["mean_interval"] == approx([-44.36, 36.36], abs=0.01)
    assert not comparison.warnings


@pytest.mark.parametrize("score", [0, 0.1, 500])
def test_identical_scores_give_no_interval_and_the_count(score):
    comparison = compare(scores(a=[score] * 10, b=[score] * 10))
    arm, [pair] = comparison.to_json()["arms"]["a"], comparison.to_json()["pairs"]
    assert arm["mean_interval"] is arm["iqm_interval"] is arm["median_interval"] is None
    assert (pair["difference_interval"], pair["verdict"]) == (None, "not distinguishable")
    assert f"all 10 seeds of a scored {score}" in shown(comparison)


@pytest.mark.parametrize(
    ("arms", "tasks", "baseline"), [(4, 1, None), (4, 1, "0"), (8, 1, None), (3, 2, None)]
)
def test_an_interval_and_its_verdict_never_disagree(arms, tasks, baseline):
    random, seen = np.random.default_rng(0), set()
    for _ in range(15):
        table = random.normal(np.linspace(0, 3, arms)[:, None, None], 1, (arms, tasks, 6))
        rows = [Score(str(a), seed, table[a, t, seed], str(t)) for a, t, seed in np.ndindex(table.shape)]
        found = compare(Scores(rows), baseline).to_json()
        pairs = [pair for each in (found, *found["by_task"].values()) for pair in each["pairs"]]
        judged = [(pair, pair["difference_interval"], 0) for pair in pairs]
        judged += [
            (edge, edge["improvement_interval"], 0.5) for edge in (found["overall"] or {"pairs": []})["pairs"]
        ]
        for pair, (low, high), even in (each for each in judged if each[1]):
            assert pair["verdict"] == (
                "better" if low > even else "worse" if high < even else "not distinguishable"
            )
            seen.add((pair["p"] < 0.05, pair["p_holm"] < 0.05))
    assert seen >= {(True, True), (True, False)}


def test_a_files_goal_is_that_of_its_metrics_name_and_the_verdict_says_so(read):
    content = "arm,seed,{}\na,0,1\na,1,2\na,2,3\nb,0,11\nb,1,12.1\nb,2,13\n"
    for name, best, way in (("val_mse", "a", "lower"), ("accuracy", "b", "higher")):
        found = compare(read(content.format(name), metric=name))
        assert found.best == best and found.pairs[0].sentence.endswith(f"({way} is better).")
    with pytest.raises(InputError, match="--higher-is-better or --lower-is-better"):
        compare(read(content.format("loss_weighted_return"), metric="loss_weighted_return"))


@pytest.mark.parametrize("episodes", [1, 400])
def test_one_seed_gives_no_interval_however_many_episodes(episodes):
    rows = [Score(arm, 0, episode + len(arm)) for arm in ("a", "bb") for episode in range(episodes)]
    comparison = compare(Scores(rows))
    arm = comparison.to_json()["arms"]["a"]
    assert (arm["n"], arm["mean"]) == (1, (episodes + 1) / 2)
    assert arm["mean_interval"] is arm["iqm_interval"] is arm["median_interval"] is None
    assert comparison.pairs[0].verdict == "undecided" and "One seed" in shown(comparison)


def test_a_thousand_and_one_runs_are_all_counted():
    comparison = compare(scores(a=range(1001)))
    assert comparison.arms["a"].n == 1001 and "1,001" in shown(comparison)


def test_the_best_of_many_equal_arms_is_not_called_better():
    values = np.random.default_rng(0).standard_normal((60, 10))
    comparison = compare(scores(**{f"arm{index}": row for index, row in enumerate(values)}))
    assert (len(comparison.pairs), comparison.tests) == (59, 1770)
    assert min(pair.p for pair in comparison.pairs) < 0.01
    assert {pair.verdict for pair in comparison.pairs} == {"not distinguishable"}
    assert "44 more pairs" in shown(comparison)


def test_tasks_are_pooled_for_the_iqm_and_get_profiles():
    table = np.random.default_rng(0).normal(0, 0.1, (2, 3, 5)) + np.array([1, 2, 30])[:, None]
    table[1] += 1
    rows = [Score("ab"[a], seed, table[a, t, seed], f"task{t}") for a, t, seed in np.ndindex(table.shape)]
    comparison = compare(Scores(rows))
    iqm = comparison.arms["a"].iqm
    assert iqm.value == approx(stats.trim_mean(table[0].ravel(), 0.25)) and iqm.high - iqm.low < 0.3
    assert comparison.pairs[0].sentence.startswith("b is better than a")
    assert (comparison.profiles.arms["b"].value >= comparison.profiles.arms["a"].value).all()
    assert "--normalize" in shown(comparison)
    assert compare(Scores(rows[::-1])).to_json() == comparison.to_json()
    assert 0.7 < compare(Scores(rows), normalize=True).arms["b"].iqm.value < 1
    lacking = compare(Scores(rows[:-5]))
    assert lacking.best == "a" and "on every task: b" in shown(lacking)


def test_names_stay_text_on_the_terminal():
    text = shown(compare(scores(**{"[bold]a[/]": NOISE, "\x1b[2Jb": LUCK})))
    assert "[bold]a[/]" in text and "\x1b[2J" not in text


@pytest.mark.parametrize(
    "content",
    [
        "arm,seed,value\na,0,1.5\na,1,2\nb,0,3\nb,1,5\n",
        "Exported,2024,by me\nScore;Seed;Algorithm\n1,5;0;a\n2;1,0;a\n3;0;b\n5;1;b\n",
        "seed,a,b,Notes\n0,1.5,3,checked\n1,2,5,\n",
        "arm,seed,condition,metric,value\n"
        + "".join(
            f"{arm},{seed},r=0.2,composite,{value - 1}\n{arm},{seed},r=0.8,composite,{value + 1}\n"
            f'{arm},{seed},"r=0.8,inverted",composite,0\n{arm},{seed},r=0.8,loyalty,9\n'
            for arm, seed, value in [("a", 0, 1.5), ("a", 1, 2), ("b", 0, 3), ("b", 1, 5)]
        ),
    ],
)
def test_each_form_of_file_gives_the_same_scores(read, content):
    assert read(content).rows == scores(a=[1.5, 2], b=[3, 5]).rows


def test_columns_of_several_files_are_joined_and_row_numbers_pair_nothing(read):
    comparison = compare(read(",a,b\n0,1,5\n1,2,7\n", ",b,c\n0,6,0\n1,NaN,\n"))
    counts = {name: (arm.n, arm.failed) for name, arm in comparison.arms.items()}
    assert counts == {"a": (2, 0), "b": (3, 1), "c": (1, 0)}
    assert not any(pair.paired for pair in comparison.pairs)


def test_a_results_file_takes_a_metric_and_a_condition_and_unguards_names(read):
    content = (
        "arm,seed,condition,metric,value\n'=a,0,x,loss,1\n'=a,0,y,loss,2\n'=a,0,y,risk,3\nb,0,y,risk,4\n"
    )
    found = read(content, metric="loss", condition="y")
    assert found.rows == [Score("=a", 0, 2)] and "b is left out" in found.warnings[0]
    with pytest.raises(InputError, match='one of "loss", "risk" with --metric'):
        read(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed,value\n0,1\n", 'no "arm" column'),
        ("arm,seed,loss\na,0,1\n", "with --metric"),
        ("1,2\n3,4\n", "no header"),
        ("arm,seed,value\na,0,1\na,1,2\nTotal,1,3\n", "line 4: .*summary"),
        (",a,b\n0,1,2\n1,3,4\nMean,2,3\n", "line 4: .*summary"),
        ("arm,seed,value\na,0,1\n,1,2\n", 'line 3: "arm" is blank'),
        ("arm,seed,step,value\na,0,1,1\na,0,2,2\n", "learning curves"),
        ("arm,episode,value\na,0,1\na,1,2\n", 'add a "seed" column'),
        ("a,a\n1,2\n", "two columns"),
        ("a,b\n-,-\n1,2\n", "line 2: .*not a number"),
    ],
)
def test_a_file_that_would_mislead_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_runs_are_averaged_over_the_same_conditions(read):
    found = read("arm,seed,condition,metric,value\na,0,x,return,1\na,0,y,return,2\na,1,x,return,3\n")
    assert found.warnings == ('Only some runs have return at "y", which is left out.',)
    assert [row.value for row in found.rows] == [1, 3]


def test_near_spellings_and_unlabelled_totals_are_pointed_out(read):
    assert "counted apart" in read("arm,seed,value\nppo,0,1\nPPO,1,2\n").warnings[0]
    assert "sum of the others" in read("a,b\n1,1\n2,1\n4,1\n7,1\n").warnings[0]
