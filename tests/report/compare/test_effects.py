import io
import json
from itertools import product

import numpy as np
import pytest
from rich.console import Console

from tests.report.made_up import FAILED, blocks, compared, stored
from trustlab.report import terminal
from trustlab.report.compare.effects import labels_from_names
from trustlab.report.compare.ranking import compare
from trustlab.report.compare.scores import Score, Scores
from trustlab.report.compare.sources import read_scores
from trustlab.report.sections import comparisons

GRID = {"agent.lr": [1e-2, 1e-4, 1e-3], "agent.gamma": [0.9, 0.99], "agent.clip": [0.1, 0.2]}
SD_PPO = {"agent.preset": "sd-ppo", "grid": {"agent.trust.interval": [100, 1000, 10_000]}}


def noise(arm, run):
    return 30 * run.seed + np.random.default_rng([run.seed, *arm.name.encode()]).normal(0, 5)


def planted(arm, run):
    """The learning rate matters, but only with the higher gamma."""
    agent = arm.settings.agent
    return {"clean": {"return": 50 * np.log10(agent.lr / 1e-4) * (agent.gamma > 0.9) + noise(arm, run)}}


def of(score, levels=(3, 3), seeds=5, tasks=(None,), **more):
    random = np.random.default_rng(0)
    rows = [
        Score(f"a={a} b={b}", seed, score(a, b, seed, task) + random.normal(), task)
        for a, b, seed, task in product(*map(range, levels), range(seeds), tasks)
    ]
    return compare(Scores(rows, "return", labels=labels_from_names(row.arm for row in rows), **more))


def named(found):
    return {" × ".join(effect.factors): effect for effect in found.effects}


def printed(show):
    show(console := Console(file=io.StringIO(), width=1000))
    return console.file.getvalue().splitlines()


def test_a_grid_leads_with_what_matters(tmp_path):
    sweep = stored(tmp_path, {"grid": GRID}, planted, None)
    found = compared(sweep)
    effects = json.loads(json.dumps(found.to_json(), allow_nan=False))["effects"]
    assert [each["factors"] for each in effects if each["p_holm"] < 0.05] == [
        ["agent.gamma"],
        ["agent.lr"],
        ["agent.lr", "agent.gamma"],
    ]
    assert len(effects) == 6 and effects[0]["p_holm"] >= 4 * effects[0]["p"]
    lr = next(each for each in effects if each["factors"] == ["agent.lr"])
    assert [level["values"] for level in lr["levels"]] == [["0.0001"], ["0.001"], ["0.01"]]
    assert [level["mean"] for level in lr["levels"]] == pytest.approx([60, 85, 110], abs=3)
    assert "best mean is with lr=0.01" in lr["sentence"] and "depends on agent.gamma" in lr["sentence"]
    assert "From lr=0.0001 to 0.01, the mean changes by +" in named(found)["agent.lr × agent.gamma"].sentence
    sentences = [each["sentence"] for each in effects]
    assert printed(lambda console: terminal.show(sweep, console))[:6] == sentences
    assert printed(lambda console: console.print(terminal.render(found)))[1:7] == sentences


def test_no_effect_comes_with_a_bound_that_more_seeds_tighten():
    few, many = (named(of(lambda a, b, *_: 5 * a + 0.1 * b, seeds=n))["b"] for n in (3, 30))
    assert not few.matters and few.bound > many.bound > 0.2
    assert f"could still change the mean by up to {few.bound:.3g}" in few.sentence


def test_a_large_share_that_two_seeds_cannot_settle_is_not_called_no_effect():
    assert "a may matter, but these seeds can't tell" in named(of(lambda a, *_: 2 * a, seeds=2))["a"].sentence


def test_lower_may_be_better():
    assert "best mean is with a=0," in named(of(lambda a, *_: 5 * a, higher_is_better=False))["a"].sentence


def test_scores_that_are_all_alike_show_no_effect():
    rows = [Score(f"a={a}", seed, 500.0) for a in range(3) for seed in range(4)]
    [effect] = compare(Scores(rows, "return", labels=labels_from_names(row.arm for row in rows))).effects
    assert effect.sentence == "a made no difference to return on any seed."


def test_failed_runs_and_levels_without_scores_are_named():
    found = of(lambda a, b, seed, _: np.nan if a == 2 or (a, b, seed) == (0, 1, 0) else 50 * seed + 3 * b)
    effects = named(found)
    assert effects["b"].matters and "Failed or diverged runs are left out: 1 at 1." in effects["b"].sentence
    assert effects["a"].levels == (["0", "1"],) and "This leaves out a=2" in effects["a"].sentence
    assert any("leave out a=2" in warning for warning in found.warnings)


def test_one_seed_gives_no_effects():
    found = of(lambda a, *_: 5 * a, seeds=1)
    assert not found.effects and any("take two finished seeds" in each for each in found.warnings)


def test_each_task_has_its_own_effects_under_one_correction():
    found = of(lambda a, b, _, task: 1000 * a if task == "x" else 3 * b, tasks="xy")
    assert [(e.task, e.factors) for e in found.effects if e.matters] == [("x", ("a",)), ("y", ("b",))]
    assert found.effects[0].p_holm == 6 * found.effects[0].p
    assert found.effects[1].sentence.startswith("On y, b matters")


def test_a_control_stands_beside_an_arms_own_grid(tmp_path):
    def score(arm, run):
        lost = run.seed == 0 and arm.setting("agent.trust.interval") == 100
        return FAILED if lost else {"clean": {"return": 100 * (arm.name == "ppo") + noise(arm, run)}}

    found = compared(stored(tmp_path, {"arms": {"ppo": {}, "sd": SD_PPO}}, score, None))
    arm, k = found.effects
    assert (arm.factors, arm.matters, arm.levels) == (("arm",), True, (["ppo", "sd"],))
    assert (k.factors, k.matters, k.within) == (("agent.trust.interval",), False, ("sd",))
    curve = next(block for block in comparisons.effect_blocks(found) if hasattr(block, "panels")).panels[1]
    assert curve.log_x and [(line.name, line.look) for line in curve.series] == [
        ("sd", "bars"),
        ("ppo", "level"),
    ]
    assert curve.series[1].y.value == pytest.approx(found.arms["ppo"].mean.value)


def test_arms_that_set_one_key_are_its_levels_and_arms_alone_are_no_grid(tmp_path):
    arms = {"usual": {}, "short": {"agent": {"gamma": 0.9}}}
    found = compared(stored(tmp_path, {"arms": arms, "grid": {"agent.lr": [1e-4, 1e-2]}}, planted, None))
    assert named(found)["agent.gamma"].levels == (["usual", "short"],)
    [plot] = next(block for block in comparisons.effect_blocks(found) if block.name == "interaction-1").panels
    assert plot.x_label == "agent.lr" and np.diff(plot.series[0].y.value) == pytest.approx(100, abs=10)
    assert not compared(stored(tmp_path, {"name": "plain", "arms": arms}, planted, None)).effects


def test_a_files_settings_are_factors_unless_they_were_drawn_at_random(tmp_path):
    def effects(cells):
        rows = [f"{c},{m},{seed},{5 * c + (seed * 7 + m) % 3}" for c, m in cells for seed in range(4)]
        (tmp_path / "scores.csv").write_text("\n".join(["curriculum,mask,seed,value", *rows]))
        return {name: e.matters for name, e in named(compare(read_scores([tmp_path / "scores.csv"]))).items()}

    assert effects(product(range(2), range(3))) == {
        "curriculum": True,
        "mask": False,
        "curriculum × mask": False,
    }
    assert not effects([(0, 0), (1, 1), (2, 2)])


def test_the_sentence_about_an_arm_that_fails_more_has_that_arms_lead():
    rows = [Score("steady", seed, seed % 2) for seed in range(6)]
    rows += [Score("risky", seed, 10 if seed else np.nan) for seed in range(6)]
    said = compare(Scores(rows, "return")).pairs[0].sentence
    assert said.startswith("risky scores better than steady") and "the difference in return is 9.4 (" in said


def test_the_report_of_an_arms_own_grid_opens_with_what_matters(tmp_path):
    sweep = stored(tmp_path, {"arms": {"ppo": {}, "sd": SD_PPO}}, planted, None)
    charts, paragraphs = blocks(sweep)
    assert paragraphs[:2] == [effect.sentence for effect in compared(sweep).effects]
    assert ("Chart", "effects") in charts
