"""The saved views, held against the runs that MLflow's own search gives for them."""

import json

import pytest

from tests.mirrored import client_for
from tests.report.made_up import FAILED, arms, driven, stored
from trustlab.store.mirror import mirroring

pytestmark = pytest.mark.slow


def views(sweep, page=100):
    """Each view's state, and the first page of its runs."""
    with mirroring(sweep.workspace, sweep.name, pytest.fail):
        pass
    client = client_for(sweep.workspace.local)
    experiment, found = client.get_experiment_by_name(sweep.name), {}
    for tag, saved in experiment.tags.items():
        if tag.startswith("mlflow.sharedViewState."):
            state = json.loads(json.loads(saved)["state"])
            order = [f"{state['orderByKey']} {'ASC' if state['orderByAsc'] else 'DESC'}"]
            runs = client.search_runs([experiment.experiment_id], state["searchFilter"], 1, page, order)
            found[tag.rpartition(".")[2]] = state, runs
    return found


def test_a_study_shows_its_test_apart_with_the_defaults_and_a_colour_each(tmp_path):
    search = {"agent.lr": {"low": 1e-3, "high": 1e-2}, "budget": 14, "sampler": "random", "test_seeds": 3}
    found = views(driven(tmp_path, {"search": search | {"finalists": 2}, "seeds": 2}))
    state, tested = found["arms"]
    assert [run.info.run_name.endswith("-test") for run in tested] == [True] * 3
    assert tested[-1].info.run_name == "defaults-test" and state["runsHiddenMode"] == "SHOW_ALL"
    assert "of its final policy" in tested[0].data.tags["score"]
    for key, colours, count in (("arms", 3, 3), ("seeds", 3, 9), ("tuning", 14, 14)):
        runs = found[key][1]
        assert (len({run.data.tags["mlflow.runColor"] for run in runs}), len(runs)) == (colours, count)


def test_with_several_tasks_arms_are_best_first_each_task_has_a_view_and_so_have_failures(tmp_path):
    scores = {"CartPole-v1": {"a": 9, "b": 100, "c": -1}, "Acrobot-v1": {"a": -200, "b": -30.5, "c": -30}}

    def metrics(arm, run):
        lost = (arm.name, run.seed) == ("Acrobot-v1 a", 1)
        return FAILED if lost else {"clean": {"return": scores[arm.task][arm.method]}}

    def shown(**keys):
        spec = {"env": [{"id": task} for task in scores], "arms": arms(*"abc"), "seeds": 2} | keys
        found = views(stored(tmp_path, spec, metrics, None))
        return {key: [run.info.run_name for run in runs] for key, (_, runs) in found.items()}

    acrobot, cartpole = [f"Acrobot-v1 {arm}" for arm in "cba"], [f"CartPole-v1 {arm}" for arm in "bac"]
    found = shown()
    assert (found["arms"], found["task-1"], found["task-2"]) == (acrobot + cartpole, cartpole, acrobot)
    assert found["failed"] == ["Acrobot-v1 a · seed 1"]
    assert shown(goal="min")["arms"] == acrobot[::-1] + cartpole[::-1]
    assert "task-2" not in shown(env=[{"id": "CartPole-v1"}])


def test_no_view_averages_and_seeds_are_never_loaded_by_their_score(tmp_path):
    def interleaved(arm, run):
        return {"clean": {"return": float(run.seed)}}

    found = views(stored(tmp_path, {"arms": arms("a", "b"), "seeds": 4}, interleaved, None), page=6)
    assert not any(state.get("groupBy") for state, _ in found.values())
    assert [run.data.params["arm"] for run in found["seeds"][1]] == ["a"] * 4 + ["b"] * 2
