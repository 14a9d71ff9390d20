"""Figures, from their bundled sweeps. Scores are generated where that gives a known answer."""

import csv
import io
import math

import pytest
from pytest import approx
from ruamel.yaml import YAML

from tests.report.layout import check_labels
from tests.report.made_up import FAILED, PENDING, RELIABILITIES, advisor, blocks, chart, stored, table
from trustlab import places
from trustlab.papers.advisor.settings import FEATURES
from trustlab.plugin import installed
from trustlab.plugin.figures import Mark
from trustlab.report.tables import chart_csv
from trustlab.spec.load import load
from trustlab.store.files import Folder
from trustlab.sweep.planning.prepare import prepare
from trustlab.sweep.worker.pack import train_here

MUJOCO = "train.steps=1536 agent.rollout=128 agent.epochs=1 agent.eval_every=2000"


def test_every_figure_is_asked_for_by_a_bundled_sweep():
    asked = {
        name
        for path in places.bundled("tuning").glob("*.yaml")
        for name in YAML().load(path).get("figures", ())
    }
    assert asked == set(installed().figures)


@pytest.mark.parametrize("fate", [PENDING, FAILED, {"clean": {"return": 1.0}}])
def test_a_figure_that_a_sweep_cannot_give_says_what_it_needs(tmp_path, fate):
    sweep = stored(tmp_path, {"figures": list(installed().figures)}, lambda arm, run: fate, None)
    said = [text for text in blocks(sweep)[1] if "is not drawn: it needs" in text]
    assert len(said) == len(installed().figures) - 2  # The two tables are shown, with dashes.


def test_table2_sets_the_measured_beside_the_published(tmp_path):
    found = table(stored(tmp_path, "table2", advisor, None, ["seeds=3"]), "table2")
    measured = [
        "0.800",
        "0.600",
        "0.510 ±0.033",
        "0.060 ±0.033",
        "0.960 ±0.033",
        "0.600",
    ]
    assert found.rows[2] == ["adaptive", "3", *measured]
    assert found.rows[3] == ["  paper", "3", "0.773", "0.665", "0.637", "0.583", "0.685", "0.069"]
    assert found.rows[-1][0] == "random" and found.quoted == {1, 3, 5, 7}


def test_accuracies_lie_against_reliability_and_training_marks_the_curriculum(tmp_path):
    sweep = stored(tmp_path, "table2", advisor, overrides=["seeds=3"])
    line = chart(sweep, "accuracies").panels[2].series[0]
    assert line.x == list(RELIABILITIES) and line.y.value == approx([r + 0.01 for r in RELIABILITIES])
    assert [mark.start for mark in chart(sweep, "training").panels[0].x_marks] == [40_000, 80_000]


def test_ablation_is_paired_by_seed_and_necessity_is_its_opposite(tmp_path):
    def metrics(arm, run):
        harm = 0.1 * (arm.settings.env.mask == ("reasoning",) and arm.labels["arm"] == "adaptive")
        correlations = {f"correlation_{name}": 0.3 * (-1) ** run.seed for name in FEATURES}
        return {"r=0.8": {"composite": 0.6 + run.seed / 10 - harm, **correlations}}

    named, _ = blocks(stored(tmp_path, "advisor-masks", metrics, None, ["seeds=2"]))
    changes = {(row.series, row.label): row.estimate for row in named["Chart", "ablation"].panels[0].rows}
    assert len(changes) == 16
    paired = changes["adaptive", "reasoning"]  # Both seeds lose the same, which gives no interval.
    assert paired == approx((-0.1, float("nan"), float("nan"), 2), nan_ok=True)
    assert changes["heuristic", "reasoning"].value == changes["adaptive", "tone"].value == 0
    use, necessity = named["Chart", "features"].panels
    assert {row.estimate.value for row in use.rows} == {0.3}
    assert max(row.estimate.value for row in necessity.rows) == approx(0.1)


def test_attacks_run_from_honest_to_inverted(tmp_path):
    scores = {"r=0.8,inverted": 0.2, "r=0.8,attack=0.25": 0.6, "r=0.8": 0.7, "r=0.8,random": 0.5, "r=0.2": 0}
    found = {condition: {"composite": score} for condition, score in scores.items()}
    sweep = stored(tmp_path, "advisor-attacks", lambda arm, run: found, None, ["seeds=1"])
    [panel] = chart(sweep, "attacks").panels
    assert (panel.series[0].x, panel.series[0].y.value) == ([0, 0.25, 0.5, 1], [0.7, 0.6, 0.5, 0.2])


def test_a_damaged_checkpoint_costs_only_the_figure_that_needs_it(tmp_path):
    sweep = stored(tmp_path, "table2", advisor, overrides=["seeds=1", "figures=[episodes, accuracies]"])
    sweep.runs.folder.write(f"{sweep.arm('adaptive').runs[0].id}/checkpoint.npz", b"PK")
    named, said = blocks(sweep)
    assert ("Chart", "accuracies") in named and any('"episodes" is not drawn' in text for text in said)


def returning(arm, run):
    return {"clean": {"return": 100.0 * run.seed, "worst_return": 0.0}}


def test_trust_has_a_panel_for_each_corruption_with_its_phase_and_a_clean_control(tmp_path):
    sweep = stored(tmp_path, "mtr-trust-curves", returning, lambda *_: {"trust": [(1, 1.0), (2, 0.5)]})
    assert [(p.title, [line.name for line in p.series], p.x_marks) for p in chart(sweep, "trust").panels] == [
        ("phased", ["clean", "phased"], [Mark("rewards corrupted", 90_000, 210_000)]),
        ("gaussian", ["clean", "gaussian"], [Mark("rewards corrupted", 0, 300_000)]),
        ("inverted", ["clean", "inverted"], [Mark("rewards corrupted", 0, 90_000)]),
    ]


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("mtr-table2", {"ppo": "804.6", "sd-ppo": "854.4"}),
        ("mtr-table3", {"ppo": "1054.0", "sd-ppo": "1914.3"}),
        ("mtr-table4", {"ppo": "804.6", "ppo-state-std": "804.6", "kl-only": "836.5", "kl-entropy": "854.4"}),
        ("mtr-walker", {}),
    ],
)
def test_a_published_return_stands_only_beside_the_arm_that_it_is_of(tmp_path, name, published):
    found = table(stored(tmp_path, name, returning, None, ["seeds=3"]), "returns")
    assert {found.rows[index - 1][0]: found.rows[index][2] for index in found.quoted} == published
    assert found.rows[0][1:4] == ["3", "100.0 ±331.2", "100.0"]


def test_the_audit_says_which_runs_look_corrupted_when_and_how_much(tmp_path):
    def metrics(arm, run):
        dated = {"suspect_share": 0.15, "suspect_from": 1000 * run.seed, "suspect_until": 9000}
        return {
            "clean": {"return": 0} | (dated if run.seed and "phased" in arm.name else {"suspect_share": 0})
        }

    clean, phased, *_ = table(stored(tmp_path, "audit", metrics, None), "audit").rows
    assert (clean[1:], phased[1:]) == (["0 of 3", "0.0%", "", ""], ["2 of 3", "10.0%", "1,500", "9,000"])


def test_return_lies_against_k_beside_an_arm_without_trust(tmp_path):
    ks = {f"k{k}": {"agent.preset": "sd-ppo", "agent.trust.interval": k} for k in (5000, 100)}

    def metrics(arm, run):
        return {"clean": {"return": getattr(arm.settings.agent.trust, "interval", 7)}}

    sweep = stored(tmp_path, {"arms": ks | {"ppo": {}}, "figures": ["interval"]}, metrics, None)
    line, level = chart(sweep, "interval").panels[0].series
    assert line.x == line.y.value == [100, 5000]
    assert (level.name, level.y.value) == ("ppo", 7) and math.isnan(level.x)


@pytest.mark.parametrize(
    ("name", "overrides", "drawn"),
    [
        ("advisor-table2", "train.steps=800 eval.episodes=20", "training accuracies episodes probe"),
        ("advisor-attacks", "train.steps=160 eval.episodes=20", "attacks"),
        ("advisor-correlations", "train.steps=160 eval.episodes=20", "features"),
        ("mtr-belief", "train.steps=400", "belief"),
        ("label-weights", "train.steps=20 agent.hidden=8", "labels risk"),
        ("mtr-trust-curves", MUJOCO, "trust descriptors"),
    ],
)
@pytest.mark.slow
def test_figures_are_drawn_from_what_training_really_stores(tmp_path, name, overrides, drawn):
    sweep = prepare(load(name, ["seeds=2", *overrides.split()]), Folder(tmp_path))
    sweep.update()
    train_here(sweep)
    named, _ = blocks(sweep)
    for figure in drawn.split():
        rows = csv.DictReader(io.StringIO(chart_csv(named["Chart", figure])))
        assert sum(bool(row["value"] and row["x"]) for row in rows) >= 3
    assert check_labels(sweep)
