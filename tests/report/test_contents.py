"""What a report says."""

import csv
import io
import math

import numpy as np
import pytest
from pytest import approx

from tests.report.layout import check_labels
from tests.report.made_up import (
    DIVERGED,
    FAILED,
    PENDING,
    advisor,
    arms,
    blocks,
    chart,
    driven,
    noisy,
    stored,
    table,
)
from trustlab.errors import InputError
from trustlab.plugin.figures import Chart, Dots, Heat
from trustlab.report import html_page, tables
from trustlab.report.drawing import styles
from trustlab.report.sections import account, contents
from trustlab.report.view import SweepView
from trustlab.stats.digits import Digits
from trustlab.stats.intervals import Estimate
from trustlab.store.results.descriptions import describe_score
from trustlab.store.run.records import Log

TWO = {"arms": arms("slow", "fast")}
TASKS = [{"id": "CartPole-v1"}, {"id": "Acrobot-v1"}]


def returns(**by_arm):
    """Each arm's returns, or its runs' fates, by seed."""

    def metrics(arm, run):
        found = by_arm[arm.name][run.seed]
        return found if isinstance(found, str) else {"clean": {"return": found}}

    return metrics


def opening(sweep):
    return contents.sections(SweepView(sweep))[0].blocks[0]


def test_report_opens_with_the_winner_its_lead_and_how_sure_that_is(tmp_path):
    sweep = stored(tmp_path, TWO | {"seeds": 3}, returns(slow=[1, 2, 3], fast=[11, 13, 15]))
    assert opening(sweep).startswith("fast has the highest mean return: 13 (6.376 to 19.62) over 3 seeds.")
    assert "fast is better than slow: the difference in return is 11 (8.516 to 13.48)" in opening(sweep)
    assert table(sweep, "arms").rows == [
        ["fast", "3", "13.000", "[6.376, 19.624]"],
        ["slow", "3", "2.000", "[-1.312, 5.312]"],
    ]


def test_the_lowest_wins_a_metric_that_is_minimised(tmp_path):
    spec = TWO | {"metric": "worst_return", "direction": "minimize"}
    sweep = stored(tmp_path, spec)
    assert opening(sweep).startswith("slow has the lowest mean worst_return")
    assert [row.label for row in chart(sweep, "seeds").panels[0].rows] == ["slow", "fast"]


def test_lost_seeds_are_listed_and_counted_and_their_arm_is_not_the_winner(tmp_path):
    scores = returns(slow=[1, 2, 3, 4, 5], fast=[90, FAILED, DIVERGED, PENDING, 92])
    sweep = stored(tmp_path, TWO, scores)
    assert opening(sweep).startswith("slow has the highest mean return of the arms that lost no seed")
    missing = "1 diverged, 1 failed, 1 unfinished"
    assert [(row[0], row[1], row[-1]) for row in table(sweep, "arms").rows] == [
        ("slow", "5", ""),
        ("fast", "2", missing),
    ]
    assert chart(sweep, "seeds").panels[0].rows[1].note == missing
    assert [(*row[:3], row[4]) for row in table(sweep, "lost").rows] == [
        ("fast", "1", "failed", "ValueError: out of <b>range</b>"),
        ("fast", "2", "diverged", ""),
    ]
    assert account.status(sweep) == "2 arms, 10 runs: 7 done, 1 diverged, 1 failed, 1 not begun."
    assert "unfinished" in next(account.warnings(sweep))


def test_one_seed_gives_no_interval_anywhere(tmp_path):
    sweep = stored(tmp_path, TWO | {"seeds": 1})
    assert "can't be compared" in opening(sweep)
    assert {row[3] for row in table(sweep, "arms").rows} == {"-"}
    for name in ("curves", "seeds"):
        rows = list(csv.DictReader(io.StringIO(tables.chart_csv(chart(sweep, name)))))
        assert rows and {row["low"] + row["high"] for row in rows} == {""}


@pytest.mark.parametrize(
    ("spec", "fate", "said"),
    [
        ({}, PENDING, "No run has finished yet"),
        ({}, FAILED, "No arm has a return"),
        ({}, {"clean": {"return": math.nan}}, "No arm has a return"),
        ({"metric": "retrun"}, {"clean": {"return": 1.0}}, 'no metric "retrun"; it has return'),
    ],
)
def test_a_sweep_without_scores_says_why(tmp_path, spec, fate, said):
    sweep = stored(tmp_path, TWO | spec, lambda arm, run: fate, curves=None)
    assert said in opening(sweep)
    assert not any(kind == "Chart" for kind, _ in blocks(sweep)[0])


def test_a_curve_averages_the_seeds_that_got_that_far(tmp_path):
    points = {0: [(10, 1), (20, 2), (30, 3)], 1: [(10, 3), (20, 6)], 2: [(5, 0), (15, 4)]}
    sweep = stored(tmp_path, {"seeds": 3}, curves=lambda arm, run, _: {"my_loss": points[run.seed]})
    [line] = chart(sweep, "curves").panels[0].series
    assert (list(line.x), list(line.y.value), list(line.y.n)) == ([10, 20, 30], [2, 4, 3], [3, 2, 1])
    assert line.y.high[0] == approx(2 + 4.303 / math.sqrt(3) * 4 / 3, abs=1e-3) and math.isnan(line.y.high[2])


@pytest.mark.parametrize(
    ("score", "said", "marked"),
    [
        (None, "the mean over new episodes of its final policy", []),
        ({"last": 10}, "the mean of its last 10 or fewer evaluations in training", [82_000]),
        ({"share": 0.5}, "the mean of the last 50% of its evaluations in training", [52_000]),
        ("last", "its last evaluation in training", []),
        ("best", "its highest evaluation in training", []),
    ],
)
def test_a_score_is_explained_wherever_it_stands_and_marked_on_its_curve(tmp_path, score, said, marked):
    named, _ = blocks(stored(tmp_path, TWO | ({"eval": {"score": score}} if score else {})))
    for block in (("Table", "arms"), ("Table", "spread"), ("Chart", "seeds"), ("Chart", "curves")):
        assert f"A run's return is {said}." in named[block].caption
    assert [mark.start for mark in named["Chart", "curves"].panels[0].x_marks] == marked


def test_scores_of_other_kinds_are_explained_as_what_they_are(tmp_path):
    tested = stored(tmp_path, "table2", advisor, None, ["seeds=2"])
    assert "composite is tested after training, and averaged over 5 conditions" in describe_score(
        tested, tested.arms
    )
    assert (
        describe_score(tested, tested.arms, "slope")
        == "A run's slope is its composite at r=0.8 less that at r=0.2."
    )
    plain = stored(tmp_path)
    assert "the least over new episodes" in describe_score(plain, plain.arms, "worst_return")


def test_a_script_beside_ppo_shows_its_own_curves_and_says_that_its_score_differs(tmp_path):
    def curves(arm, run, _):
        return {name: [(1, 1), (2, 2)] for name in (["entropy", "x"] if arm.name == "ppo" else ["my_loss"])}

    spec = {"arms": {"ppo": {}, "mine": {"agent.command": "true"}}, "seeds": 2}
    sweep = stored(tmp_path, spec, lambda arm, run: {"clean": {"return": run.seed}}, curves)
    assert [panel.y_label for panel in chart(sweep, "curves").panels] == ["entropy (nats)", "my loss"]
    assert "its final policy (ppo); the mean of its reported values" in table(sweep, "arms").caption


def test_a_heat_map_puts_each_arm_in_its_own_cell(tmp_path):
    grid = {"agent.lr": [1e-4, 2e-4, 3e-4], "agent.epochs": [1, 2], "agent.lr_decay": [True, False]}

    def metrics(arm, run):
        agent = arm.settings.agent
        return {"clean": {"return": agent.lr * 1e6 + 10 * agent.epochs + agent.lr_decay}}

    maps = chart(stored(tmp_path, {"grid": grid, "seeds": 1}, metrics, None), "grid").panels
    assert [(type(m), m.title, m.x_label, m.y_label) for m in maps] == [
        (Heat, f"lr_decay={decay}", "agent.epochs", "agent.lr") for decay in ("true", "false")
    ]
    assert [m.cells["2", "0.0003"].estimate.value for m in maps] == approx([321, 320])


def test_each_task_has_a_heat_map_and_so_a_scale_of_its_own(tmp_path):
    spec = {"env": TASKS, "grid": {"agent.lr": [1e-4, 2e-4], "agent.epochs": [1, 2]}, "seeds": 1}
    named, _ = blocks(stored(tmp_path, spec, curves=None))
    maps = [named["Chart", name] for name in ("grid", "grid-2")]
    assert [(each.title.rpartition(" ")[2], len(each.panels)) for each in maps] == [
        (t["id"], 1) for t in TASKS
    ]


def test_a_spec_chooses_the_panels_by_name_or_pattern_and_is_told_of_one_that_nothing_fits(tmp_path):
    panels = ["*_loss", "entropy", "worst_return", "entorpy"]
    named, said = blocks(stored(tmp_path, TWO | {"report": {"panels": panels}}))
    assert [p.y_label for p in named["Chart", "curves"].panels] == [
        "policy loss",
        "value loss",
        "entropy (nats)",
    ]
    assert named["Chart", "seeds-2"].panels[0].x_label == "worst return"
    assert 'report.panels asks for "entorpy", which no run has; did you mean "entropy"?' in said
    named, _ = blocks(stored(tmp_path, {"env": TASKS, "seeds": 1, "report": {"panels": "*_loss"}}))
    assert [(p.title, p.y_label) for p in named["Chart", "curves-2"].panels] == [
        (t["id"], "value loss") for t in TASKS
    ]


def test_smoothing_averages_each_seeds_last_points_and_changes_no_run_or_score(tmp_path):
    def curves(arm, run, _):
        return {"return": list(enumerate([3, 9, 0, math.nan, 6 + run.seed * 4]))}

    rough = stored(tmp_path, {"seeds": 2}, curves=curves)
    smooth = stored(tmp_path, {"seeds": 2, "report": {"smooth": 3}}, lambda arm, run: PENDING)
    drawn = chart(smooth, "curves")
    assert drawn.panels[0].series[0].y.value == approx([3, 6, 4, math.nan, 4], nan_ok=True)
    assert "its last 3 points" in drawn.caption and table(smooth, "arms") == table(rough, "arms")
    with pytest.raises(InputError, match="the number of points to average"):
        stored(tmp_path, {"report": {"smooth": 0.9}})


def test_when_room_is_short_the_worst_runs_keep_most_and_no_spike_is_lost(tmp_path, monkeypatch):
    for name, value in {"MOST_RUNS": 4, "ALL_LOGS": 1600, "ALL_POINTS": 80}.items():
        monkeypatch.setattr(html_page, name, value)
    scores = returns(slow=[3, 1, 2, PENDING], fast=[9, 8, FAILED, 7])
    spiky = [(step, 50 * (step == 333) + step / 1000) for step in range(1000)]
    sweep = stored(tmp_path, TWO | {"seeds": 4}, scores, lambda *_: {"return": spiky})
    for run in (run for arm in sweep.arms for run in arm.runs):
        sweep.runs.add_to_log(run.id, Log(0, b"123456789\n" * 100))
    found = html_page.Runs(SweepView(sweep))
    details = found.details()
    assert [(run["result"], run["log"].count("9\n") + 1) for run in details["runs"].values()] == [
        ("failed", 100),
        ("1", 20),
        ("2", 20),
        ("7", 20),
    ]
    assert found.left_out == 3 and "log.txt" in details["runs"]["#run-0-1"]["log"]
    [(place, low, high, levels)] = details["runs"]["#run-1-2"]["curves"]
    assert (low, high, details["steps"][place][-1]) == (0, 50.333, 999) and len(levels) <= 20


def test_several_tasks_are_pooled_and_each_method_keeps_one_name(tmp_path):
    def metrics(arm, run):
        lead = {"CartPole-v1": [20, 21, 19, 22, 20], "Acrobot-v1": [3, -2, 4, -1, 3]}[arm.task][run.seed]
        return {"clean": {"return": 300.0 + run.seed + lead * (arm.method == "fast")}}

    sweep = stored(tmp_path, TWO | {"env": [{"id": "CartPole-v1"}, {"id": "Acrobot-v1"}]}, metrics)
    assert opening(sweep).startswith("Over 2 tasks, fast is better than slow: a run of fast beats")
    assert [(row[0], row[-1]) for row in table(sweep, "tasks").rows] == [
        ("Acrobot-v1", "not distinguishable"),
        ("CartPole-v1", "better"),
    ]
    iqms, profiles = chart(sweep, "pooled").panels
    scores = sorted(s for arm in sweep.arms if arm.method == "fast" for s in sweep.scores(arm).values())
    assert iqms.rows[0].estimate.value == approx(np.mean(scores[2:-2]))
    assert [line.name for line in profiles.series] == ["fast", "slow"]
    assert [panel.title for panel in chart(sweep, "curves").panels] == ["CartPole-v1", "Acrobot-v1"]
    assert styles.legend(chart(sweep, "curves")) == ["slow", "fast"]


def test_tables_count_every_arm_and_a_figure_says_when_it_does_not(tmp_path):
    sweep = stored(tmp_path, {"arms": arms(*(f"arm {i}" for i in range(120))), "seeds": 1})
    named, _ = blocks(sweep)
    assert len(named["Table", "arms"].rows) == len(named["Table", "cost"].rows) == 120
    assert "the best 60 of 120 arms" in named["Chart", "seeds"].caption
    assert len(named["Chart", "curves"].panels[0].series) == 100
    assert "the best 100" in named["Chart", "curves"].caption
    looks = styles.assign([named["Chart", "curves"]])
    assert len({style.colour for style in looks.values()}) == len(looks) == 8


def test_arms_that_share_runs_are_costed_once(tmp_path):
    sweep = stored(tmp_path, {"arms": {"a": {}, "b": {}}, "seeds": 2}, curves=None)
    assert "Training and testing 2 runs took 3.0 s of CPU time." in blocks(sweep)[1]


@pytest.mark.slow
def test_a_study_opens_with_its_test_seeds_and_shows_how_it_got_there(tmp_path):
    search = {
        "agent.lr": {"low": 1e-5, "high": 1e-2, "log": True},
        "agent.hidden": [[128, 128, 128], [32], [64, 64]],
    }
    search |= {"budget": 16, "sampler": "random", "objectives": ["return", "cost"], "test_seeds": 4}

    def metrics(arm, run):
        return {"clean": noisy(arm, run)["clean"] | {"cost": -arm.settings.agent.lr}}

    sweep = driven(tmp_path, {"search": search, "seeds": 2}, metrics)
    study, (named, _) = sweep.read("study.json"), blocks(sweep)
    assert opening(sweep) == study["confirmation"]["sentence"]
    assert {row[1] for row in named["Table", "arms"].rows} == {"4"}
    points, best = named["Chart", "study-history"].panels[0].series
    assert best.y.value[-1] == max(points.y.value) == max(p["scores"][0]["value"] for p in study["points"])
    assert len(named["Chart", "study-pareto"].panels[0].series[-1].x) == len(study["pareto"])
    importances = {
        row.label: row.estimate.value for row in named["Chart", "study-importances"].panels[0].rows
    }
    assert importances["agent.lr"] > importances["agent.hidden"]
    assert {(p.x_label, p.log_x) for p in named["Chart", "study-responses"].panels} == {
        ("agent.lr", True),
        ("agent.hidden", False),
    }
    assert styles.legend(named["Chart", "study-confirmation"]) == ["tuning seeds", "test seeds"]
    assert len(named["Table", "study-points"].rows) == 16

    assert check_labels(sweep)

    plain = stored(tmp_path, TWO)
    assert plain.read("study.json") and not any("study" in name for _, name in blocks(plain)[0])


def test_a_sequential_sweep_opens_with_the_sequential_test(tmp_path):
    sweep = driven(tmp_path, TWO | {"seeds": 2, "until": {"compare": ["fast", "slow"], "max_seeds": 10}})
    decision = sweep.read("until.json")
    assert opening(sweep) == decision["sentence"]
    assert chart(sweep, "looks").panels[0].series[0].x == [look["seeds"] for look in decision["looks"]]


def test_a_charts_csv_holds_its_numbers_in_full_and_no_formula(tmp_path):
    sweep = stored(tmp_path, {"arms": arms("=1+1"), "seeds": 2}, returns(**{"=1+1": [-1 / 3, -1]}))
    mean, first, _ = csv.DictReader(io.StringIO(tables.chart_csv(chart(sweep, "seeds"))))
    assert (mean["x"], mean["n"], float(mean["value"])) == ("'=1+1", "2", -2 / 3)
    assert (first["seed"], float(first["value"])) == ("0", -1 / 3)
    assert tables.chart_csv(Chart("c", "", "", [Dots("", "", [])])).count("\n") == 1


@pytest.mark.parametrize(
    ("value", "half", "written"),
    [
        (0.6371, 0.012, "0.637 ±0.012"),
        (1914.3, 158.4, "1914 ±158"),
        (1000.0012, 0.002, "1000.001 ±0.002"),
        (-1e-17, 0.01, "0.000 ±0.010"),
        (3.2e-9, 1e-9, "3.2e-09 ±1e-09"),
        (2.5e12, math.nan, "2.5e+12"),
        (math.nan, math.nan, "-"),
    ],
)
def test_numbers_have_the_digits_that_their_size_and_interval_call_for(value, half, written):
    estimate = Estimate(value, value - half, value + half, 3)
    assert Digits([estimate]).with_margin(estimate) == written


def test_an_arm_of_one_point_is_a_level_beside_the_others_budgets(tmp_path):
    search = {"agent.lr": {"low": 1e-5, "high": 1e-2}, "budget": 3, "sampler": "random", "test_seeds": 3}
    arms = {"tuned": {}, "fixed": {"agent.lr": 1e-3}}
    sweep = driven(tmp_path, {"search": search, "arms": arms, "seeds": 2}, noisy)
    lines = blocks(sweep)[0]["Chart", "study-budgets"].panels[0].series
    assert [line.look for line in lines] == ["band", "level"] and check_labels(sweep)
