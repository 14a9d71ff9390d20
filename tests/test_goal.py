"""Which way a metric is better."""

import json
import warnings

import pytest

from tests.report.made_up import CARTPOLE, arms, compared, driven, stored
from trustlab.errors import InputError, Notice
from trustlab.goal import usual_goal
from trustlab.spec.load import load
from trustlab.store.files import Folder
from trustlab.store.results import studies
from trustlab.sweep.planning.prepare import prepare

LOWER = """val_mse eval/loss train_err perplexity wer regret Loss/train valLoss valloss top5_err
losses/value_loss RMSE testMAE episode_cost cumulative_regret brier_score
cross-entropy neg_log_likelihood error_rate log_loss"""
HIGHER = "return accuracy eval/mean_reward f1 lossless_share terrain_level answer_length power costume score"
BOTH = """loss_weighted_return error_reduction neg_mean_squared_error cost_savings win_loss_ratio
losses/explained_variance error_free_steps reward_minus_cost"""


@pytest.mark.parametrize(("names", "goal"), [(LOWER, "min"), (HIGHER, "max"), (BOTH, None)])
def test_a_name_gives_its_usual_goal_unless_it_reads_both_ways(names, goal):
    assert {name: usual_goal(name) for name in names.split()} == dict.fromkeys(names.split(), goal)


def errors(arm, run):
    """Each rises with the learning rate."""
    value = arm.settings.agent.lr * (1e4 + run.seed)
    return {"clean": dict.fromkeys(("return", "val_mse", "error_reduction"), value)}


@pytest.mark.parametrize(
    ("keys", "best"),
    [
        ({"metric": "val_mse"}, "slow"),
        ({"metric": "val_mse", "goal": "max"}, "fast"),
        ({"metric": "val_mse", "direction": "maximize"}, "fast"),
        ({"goal": "min"}, "slow"),
        ({"metric": "error_reduction", "goal": "max"}, "fast"),
    ],
)
def test_a_sweep_and_its_best_evaluation_go_by_the_goal_or_else_the_name(tmp_path, keys, best):
    sweep = stored(tmp_path, keys | {"arms": arms("slow", "fast"), "eval": {"score": "best"}}, errors, None)
    assert compared(sweep).best == best
    assert bool(sweep.arms[0].evaluation.score.min) == (best == "slow")


def test_another_metric_of_a_sweep_goes_by_its_own_name(tmp_path):
    sweep = stored(tmp_path, {"arms": arms("slow", "fast")}, errors, None)
    assert (compared(sweep).best, compared(sweep, "val_mse").best) == ("fast", "slow")


STUDY = {"agent.lr": [1e-4, 1e-3], "sampler": "grid", "finalists": 1, "test_seeds": 3}


@pytest.mark.parametrize(
    ("keys", "objective", "lr"),
    [
        ({"metric": "val_mse"}, {}, 1e-4),
        ({}, {"objectives": "val_mse"}, 1e-4),
        ({"goal": "max"}, {"objectives": "val_mse"}, 1e-3),
    ],
)
def test_a_study_goes_by_the_goal_or_else_the_name(tmp_path, keys, objective, lr):
    sweep = driven(tmp_path, keys | {"seeds": 2, "search": STUDY | objective}, errors)
    found = studies.study(sweep)["confirmation"]
    assert next(row for row in found["rows"] if row["arm"] == found["winner"])["settings"] == {"agent.lr": lr}
    assert f"({'lower' if lr == 1e-4 else 'higher'} is better)" in found["sentence"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"metric": "error_reduction"}, 'add "goal: max" or "goal: min"'),
        ({"search": STUDY | {"objectives": "error_reduction"}}, "metric: error_reduction, goal: max"),
        ({"goal": "min", "direction": "maximize"}, "disagree"),
    ],
)
def test_an_unclear_goal_is_asked_for_before_anything_is_written(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        prepare(load(CARTPOLE | keys), Folder(tmp_path))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("metric", ["val_mse", "error_reduction"])
def test_a_sweep_from_before_names_counted_keeps_its_goal_and_says_so_once(tmp_path, metric):
    path = stored(tmp_path, {"metric": metric, "goal": "max"}, errors, None).path / "sweep.json"
    manifest = json.loads(path.read_text())
    del manifest["defaults"], manifest["spec"]["goal"], manifest["checksum"]
    path.write_text(json.dumps(manifest | {"format": 1}))
    spec = CARTPOLE | {"metric": metric, "update": "torch"}
    with pytest.warns(Notice, match=f"the goal of {metric} is max"):
        prepare(load(spec), Folder(tmp_path)).update()
    with warnings.catch_warnings(action="error", category=Notice):
        assert prepare(load(spec), Folder(tmp_path)).manifest.higher_is_better
    assert not prepare(load(spec | {"goal": "min"}), Folder(tmp_path)).manifest.higher_is_better
