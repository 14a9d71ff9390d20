"""Which way a metric is better."""

import pytest

from trustlab.goal import usual_goal

LOWER = """val_mse eval/loss train_err perplexity wer regret Loss/train valLoss valloss top5_err losses/value_loss
RMSE testMAE episode_cost cumulative_regret brier_score cross-entropy neg_log_likelihood error_rate log_loss"""
HIGHER = "return accuracy eval/mean_reward f1 lossless_share terrain_level answer_length power costume score"
BOTH = """loss_weighted_return error_reduction neg_mean_squared_error cost_savings win_loss_ratio
losses/explained_variance error_free_steps reward_minus_cost"""


@pytest.mark.parametrize(("names", "goal"), [(LOWER, "min"), (HIGHER, "max"), (BOTH, None)])
def test_a_name_gives_its_usual_goal_unless_it_reads_both_ways(names, goal):
    assert {name: usual_goal(name) for name in names.split()} == dict.fromkeys(names.split(), goal)
