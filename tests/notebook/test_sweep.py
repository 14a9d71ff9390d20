"""What a sweep gives back in Python."""

import json
import os
import sys
from pathlib import Path

import gymnasium
import nbclient
import nbformat
import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

import trustlab
from tests.sweeps import command, trained

SPEC = {
    "name": "<b>",
    "env": "Blackjack-v1",
    "agent": {"rollout": 64, "epochs": 1, "eval_every": 64, "eval_episodes": 5},
    "train": {"steps": 192},
    "eval": {"score": {"last": 10}},
    "seeds": [4, 7, 9],
    "arms": {"narrow": {"agent.hidden": [8]}, "<i>": {}},
    "grid": {"agent.lr": [1e-4, 1e-2]},
}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    stored = trained(SPEC, workspace := tmp_path_factory.mktemp("runs"))
    return trustlab.load("<b>", workspace), stored


def test_curves_hold_every_seeds_points(both):
    sweep, _ = both
    assert list(sweep.curves.columns) == ["arm", "seed", "metric", "step", "value"]
    returns = sweep.curves.query("metric == 'return'")
    assert len(returns) == 4 * 3 * 3 and set(returns.step) == {64, 128, 192}
    means = returns.groupby(["arm", "seed"]).value.mean()
    assert means.to_dict() == pytest.approx(
        sweep.results.query("metric == 'return'").set_index(["arm", "seed"]).value.to_dict()
    )


def test_arms_have_a_column_for_each_setting_that_varies(both):
    arms = both[0].arms
    assert list(arms.columns) == ["arm", "agent.hidden", "agent.lr", "n", "mean", "low", "high"]
    assert arms["agent.lr"].tolist() == [1e-4, 1e-2] * 2 and arms["agent.hidden"][0] == [8]
    means = both[0].results.query("metric == 'return'").groupby("arm").value.mean()
    assert arms.set_index("arm")["mean"].to_dict() == pytest.approx(means.to_dict())


def test_compare_gives_what_the_command_does(both):
    sweep, stored = both
    found = sweep.compare("worst_return", baseline="narrow lr=0.01")
    flags = "--metric", "worst_return", "--baseline", "narrow lr=0.01", "--workspace", stored.workspace
    assert found.to_json() == json.loads(command("compare", "<b>", "--json", *flags).stdout)
    assert len(found.pairs) == 3 and "verdict" in found.pairs and "worst_return" in repr(found)


def test_plot_is_a_figure_of_the_mean_curves(both):
    sweep, _ = both
    [axes] = sweep.plot("return", ["narrow lr=0.01"]).axes
    expected = (
        sweep.curves.query("metric == 'return' and arm == 'narrow lr=0.01'").groupby("step").value.mean()
    )
    assert axes.lines[0].get_ydata() == pytest.approx(expected.to_numpy())
    assert len(sweep.plot().axes) >= 3
    with pytest.raises(trustlab.InputError, match='did you mean "entropy"'):
        sweep.plot("entrop")


def test_a_notebook_that_never_used_pyplot_shows_the_plot_as_it_was_restyled(both):
    figure = both[0].plot("return")
    before = DisplayFormatter().format(figure)[0]["image/png"]
    figure.axes[0].set_title("Slide")
    assert DisplayFormatter().format(figure)[0]["image/png"] != before


def test_a_policy_takes_the_environments_own_observations(both):
    policy, env = both[0].policy("narrow lr=0.01", 7), gymnasium.make("Blackjack-v1")
    observations = [env.reset(seed=seed)[0] for seed in range(30)]
    flat = [gymnasium.spaces.flatten(env.observation_space, each) for each in observations]
    assert [policy(each) for each in observations] == policy.batch(np.array(flat)).tolist()
    assert type(policy(observations[0])) is int


def test_it_displays_as_a_table_in_which_names_stay_text(both):
    shown = both[0]._repr_html_()
    assert (
        shown.count("<tr") == 5
        and "&lt;i&gt; lr=0.01" in shown
        and "&lt;b&gt;" in shown
        and "<i>" not in shown
    )


def test_a_lambda_is_refused_with_the_remedy():
    with pytest.raises(trustlab.InputError, match="define it with def or class"):
        trustlab.run({"name": "x", "agent": {"function": lambda settings, seed: {}}})


EDIT = """
ids = lambda: {path.name for path in (sweep.path / "runs").iterdir()}
before = ids()
trustlab.run(spec)
assert ids() == before
LENGTH = 21
from trustlab.notebook.cells import module_of
assert "LENGTH = 21" in module_of(always_right) and "unclipped" not in module_of(always_right)
"""


@pytest.mark.slow
def test_the_example_notebook_runs_in_a_real_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    notebook = nbformat.read(Path(__file__).parents[2] / "examples/notebook.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(EDIT))
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=900)
    run, compare, success, plot, policy, _ = (
        [output.data for output in cell.outputs if "data" in output] for cell in notebook.cells[4:]
    )
    assert any("100% trained: 15 of 15 runs done" in shown["text/html"] for shown in run)
    assert "<table" in run[-1]["text/html"]
    assert "always-right" in compare[0]["text/plain"] and "unclipped" in success[0]["text/plain"]
    assert "image/png" in plot[0] and policy[0]["text/plain"] == "(1, 0)"
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
