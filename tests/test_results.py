"""From stored sweeps to the verdicts of the results pages."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from results import advisor_claims, claims, pages, summary
from results.claims import CALIBRATED, FAILS, HOLDS, OPEN, Claim, effect, mean, near
from tests.sweeps import stored, trained
from trustlab.spec.load import bundled_sweeps, load

RANDOM = np.random.default_rng(0)


@pytest.fixture
def summaries(tmp_path, monkeypatch):
    monkeypatch.setattr(summary, "FOLDER", tmp_path)


@pytest.mark.slow
def test_the_pages_agree_with_the_summaries():
    for page, text in pages.filled().items():
        assert page.read_text(encoding="utf-8") == text, "run python -m results"


@pytest.mark.slow
def test_every_table_finds_its_arms_in_the_sweep_that_it_names(summaries, tmp_path):
    (tmp_path / "records.csv").touch()
    for name, columns in summary.KEPT.items():
        own = Path(summary.__file__).with_name(f"{name}.yaml")
        spec = load(name) if name in bundled_sweeps() else load(own, [f"env.records={tmp_path}/records.csv"])
        rows = [[arm.name, seed, *RANDOM.random(len(columns))] for arm in spec.arms for seed in range(6)]
        summary.write(name, pd.DataFrame(rows, columns=["arm", "seed", *columns]))
    shutil.copy(Path(summary.__file__).with_name("summaries") / "overhead.csv", tmp_path)
    assert all("|" in make() for make in pages.makers().values())


def test_a_summary_has_a_finished_sweeps_scores_and_skips_an_unfinished_one(summaries, tmp_path):
    short = ["seeds=2", "train.steps=320", "eval.episodes=20"]
    sweep, _ = trained("advisor-attacks", tmp_path / "runs", short), stored("mtr-belief", tmp_path / "runs")
    assert list(summary.renew(tmp_path / "runs")) == ["advisor-attacks"]
    scores = sweep.scores(sweep.arm("adaptive"), "composite", "r=0.8,inverted")
    found = summary.Summary("advisor-attacks")("adaptive", "composite@r=0.8,inverted")
    assert found == pytest.approx(list(scores.values()), rel=1e-3)


@pytest.mark.parametrize(
    ("centre", "true_if", "verdict"),
    [
        (6, effect(8), HOLDS),
        (4.5, effect(8), OPEN),
        (2, effect(8), FAILS),
        (-6, effect(-8), HOLDS),
        (6, effect(-8), FAILS),
        (6, effect(8, none=7), FAILS),
        (6, near(6.5, 2), HOLDS),
        (6, near(6, 0.5), OPEN),
        (np.nan, effect(8), OPEN),
    ],
)
def test_a_verdict_takes_the_whole_interval(centre, true_if, verdict):
    """The interval is the centre ± 0.96."""
    assert Claim("", mean(centre + np.array([-1, -1, 0, 0, 1, 1]) * 1.02), true_if).verdict == verdict


@pytest.mark.parametrize(("centre", "verdict"), [(6, CALIBRATED), (4.5, CALIBRATED), (2, FAILS)])
def test_a_figure_that_a_constant_was_fitted_to_can_fail_but_never_holds(centre, verdict):
    scores = centre + np.array([-1, -1, 0, 0, 1, 1]) * 1.02
    assert Claim("", mean(scores), effect(8), calibrated=True).verdict == verdict


def test_the_figures_behind_the_advisor_tasks_constants_are_calibrated():
    fitted = r"`always-\w+`: |`\w+`: composite|Adaptive leads in composite|The size of that lead"
    fitted += "|The probe's Brier score|It beats a constant guess"
    found = [claim for claim in pages.every_claim(advisor_claims) if re.match(fitted, claim.text)]
    assert len(found) == 18 and {claim.verdict for claim in found} <= {CALIBRATED, FAILS}


def test_few_seeds_are_every_subset_of_those_that_gave_a_score():
    claim = Claim("", mean(np.array([10, 10.1, np.nan, 10.2, -30])), claims.over(0))
    assert claim.statistic.estimate.n == 4
    assert claim.shown_by(3) == (0.25, 0.25) and claim.shown_by(2) == (0.5, 0.5)


def test_a_ratios_ends_are_where_a_paired_test_just_rejects():
    a, b = RANDOM.normal(3, 1, 12), RANDOM.normal(2, 0.5, 12)
    _, low, high, _ = claims.fieller(a, b)
    assert [stats.ttest_rel(a, end * b).pvalue for end in (low, high)] == pytest.approx([0.05, 0.05])
    assert np.isnan(claims.fieller(a, b - b.mean() + 0.01).low)


@pytest.mark.parametrize("positive", [0, 3, 10])
def test_a_shares_interval_is_the_exact_binomial_one(positive):
    _, *ends, _ = claims.share_positive(np.arange(10) - 9.5 + positive).estimate
    assert ends == pytest.approx(stats.binomtest(positive, 10).proportion_ci())
