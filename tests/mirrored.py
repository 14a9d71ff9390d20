"""Reading an experiment back through MLflow's own client, and holding it against the sweep's folder."""

import math
from collections import Counter

from trustlab.store.mirror import entries, names
from trustlab.store.sweep import Sweep


def client_for(store):
    """`store` is a workspace's path, or a tracking URI."""
    from mlflow import MlflowClient

    return MlflowClient(store if isinstance(store, str) else f"sqlite:///{store}/mlflow.db")


def runs_by_name(client, experiment):
    """Its present runs, which must have different names. No run, even a deleted one, may be RUNNING."""
    from mlflow.entities import ViewType

    found = client.search_runs([client.get_experiment_by_name(experiment).experiment_id], "", ViewType.ALL)
    assert [run.info.run_name for run in found if run.info.status == "RUNNING"] == []
    active = [run for run in found if run.info.lifecycle_stage == "active"]
    active = [run for run in active if run.data.tags.get("level") not in ("earlier", "shelf")]
    assert [name for name, times in Counter(run.info.run_name for run in active).items() if times > 1] == []
    return {run.info.run_name: run for run in active}


def history(client, run, key):
    return sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, key))


def assert_mirrored(client, workspace, name):
    """One run for each arm and seed, each point of the folder exactly once, and nothing else."""
    sweep, runs = Sweep.open(workspace, name), runs_by_name(client, name)
    assert len(runs) == 1 + sum(1 + len(arm.seeds) for arm in sweep.arms)
    for arm in sweep.arms:
        parent = runs[arm.name]
        for run in arm.runs:
            child = runs[f"{arm.name} · seed {run.seed}"]
            assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
            expected = {names.curve_key(key): points for key, points in sweep.runs.curves(run.id).items()}
            last = entries.final_step(sweep, arm, [run])
            for condition, values in sweep.metrics(arm, run).items():
                expected |= {names.metric_key(m, condition): [(last, v)] for m, v in values.items()}
            for key, points in expected.items():
                assert repr(history(client, child, key)) == repr(points), (child.info.run_name, key)
        scores = [score for score in sweep.scores(arm).values() if math.isfinite(score)]
        [(_, mean)] = history(client, parent, names.metric_key(sweep.manifest.metric))
        assert math.isclose(mean, sum(scores) / len(scores))
    return runs
