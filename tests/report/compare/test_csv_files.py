"""Other tools' exports: no crashed run is scored, and no setting is averaged away."""

import math
import zipfile

import numpy as np
import pandas as pd
import pytest

from trustlab.errors import InputError
from trustlab.report.compare.ranking import compare
from trustlab.report.compare.sources import read_scores


@pytest.fixture
def read(tmp_path):
    def read(rows, **options):
        pd.DataFrame(rows).to_csv(tmp_path / "runs.csv", index=False)
        return read_scores([tmp_path / "runs.csv"], **options)

    return read


def runs(**axes):
    """A row for each arm, seed and combination of the `axes`, with a score of its own."""
    axes = {"algo": ["ppo", "sac"], "seed": range(3)} | axes
    table = pd.MultiIndex.from_product(axes.values(), names=axes).to_frame(index=False)
    return table.assign(reward=np.arange(len(table)) ** 1.5)


def as_wandb(table, **states):
    """With the columns that W&B adds, and the states given as `row3="crashed"`."""
    rows = range(len(table))
    added = {
        "Name": [f"brisk-sun-{row}" for row in rows],
        "State": [states.get(f"row{row}", "finished") for row in rows],
        "Notes": "-",
        "Created": [f"2024-05-01T10:{row:02}:00.000Z" for row in rows],
        "Runtime": [60 + row % 2 for row in rows],
        "_step": [90 if f"row{row}" in states else 1000 for row in rows],
    }
    return pd.concat([pd.DataFrame(added), table], axis=1)


def counts(scores):
    return {name: (arm.n, arm.failed) for name, arm in sorted(compare(scores).arms.items())}


@pytest.mark.parametrize("state", ["crashed", "failed", "killed"])
def test_a_crashed_run_counts_as_failed_and_a_running_one_is_left_out(read, state):
    scores = read(as_wandb(runs(), row5=state, row0="running"))
    assert counts(scores) == {"ppo": (2, 0), "sac": (2, 1)}
    assert scores.warnings == ("Runs that have not finished are left out: 1.",)
    assert compare(scores).arms["sac"].mean.value == pytest.approx((3**1.5 + 4**1.5) / 2)


@pytest.mark.slow
def test_mlflows_own_table_of_runs_is_read_with_its_failures_tasks_and_settings(read, tmp_path):
    import mlflow
    from mlflow.entities import Metric, Param

    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/other.db")
    experiment = client.create_experiment("theirs", str(tmp_path))
    for row in runs(env_id=["a", "b"], tau=[0.1, 0.2], seed=range(2)).to_dict("records"):
        run, score = client.create_run(experiment).info.run_id, row.pop("reward")
        params = [Param(key, str(value)) for key, value in row.items()]
        client.log_batch(run, [Metric("val_loss", score, 0, 0)], params)
        client.set_terminated(run, "FINISHED" if score else "FAILED")
    before = mlflow.get_tracking_uri()
    mlflow.set_tracking_uri(client.tracking_uri)
    try:
        scores = read(mlflow.search_runs([experiment]), metric="val_loss")
    finally:
        mlflow.set_tracking_uri(before)
    expected = {"ppo tau=0.1": (3, 1), "ppo tau=0.2": (4, 0), "sac tau=0.1": (4, 0), "sac tau=0.2": (4, 0)}
    assert counts(scores) == expected
    assert compare(scores).tasks == ["a", "b"] and scores.higher_is_better is False


def test_a_crash_is_counted_beside_the_second_try_on_its_seed(read):
    table = pd.concat([runs(), runs().head(1)], ignore_index=True)
    assert counts(read(as_wandb(table, row0="crashed"))) == {"ppo": (3, 1), "sac": (3, 0)}


def test_a_run_that_crashed_before_it_gave_its_settings_stays_in_its_arm(read):
    table = as_wandb(runs().assign(lr=[None, *[0.1] * 5]), row0="crashed")
    assert counts(read(table)) == {"ppo": (2, 1), "sac": (3, 0)}


def test_env_id_names_the_task(read):
    assert compare(read(runs(env_id=["Hopper-v4", "Ant-v4"]))).tasks == ["Ant-v4", "Hopper-v4"]


@pytest.mark.parametrize("export", [lambda table: table, as_wandb])
@pytest.mark.parametrize("name", ["lr", "knob"])
def test_a_setting_that_varies_within_a_seed_splits_the_arms(read, name, export):
    expected = {f"{arm} {name}={value}": (3, 0) for arm in ("ppo", "sac") for value in (0.001, 0.1)}
    assert counts(read(export(runs(**{name: [0.001, 0.1]})))) == expected


def test_a_setting_whose_runs_all_crashed_is_an_arm_too(read):
    table = as_wandb(runs(algo=["ppo"], knob=[1, 2]), row1="crashed", row3="crashed", row5="crashed")
    assert counts(read(table)) == {"ppo knob=1": (3, 0), "ppo knob=2": (0, 3)}


def test_a_known_setting_splits_arms_on_other_seeds_too_and_one_that_only_differs_between_arms_does_not(read):
    table = runs(seed=range(4)).assign(lr=["1e-3", "0.001", "0.1", "0.1", *["0.5"] * 4])
    assert counts(read(table)) == {"ppo lr=0.001": (2, 0), "ppo lr=0.1": (2, 0), "sac": (4, 0)}


def test_a_sweep_with_no_arm_column_gets_its_arms_from_its_settings(read):
    table = as_wandb(runs(algo=["x"], knob=[1, 2]).drop(columns="algo"))
    assert counts(read(table)) == {"knob=1": (3, 0), "knob=2": (3, 0)}


def test_figures_of_an_episode_or_of_a_run_split_nothing(read):
    episodes = runs(episode=range(4)).assign(success=[0, 1] * 12, length=range(24))
    for table in (episodes, runs().assign(seconds=range(6))):
        assert counts(read(table)) == {"ppo": (3, 0), "sac": (3, 0)} and not read(table).warnings


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (runs(knob=[1, 2]).assign(knob=range(12)), 'line 3: .* line 2, .* differ in "knob"'),
        (runs(solved=[0, 1, 1]), 'differ in "solved"'),
        (runs(knob=[1, 2]).drop(columns="seed"), 'ppo differ in "knob"'),
        (as_wandb(pd.concat([runs(), runs().head(1)], ignore_index=True)), 'line 8: .* differ in "Name"'),
        (as_wandb(runs(), row1="dozing"), 'line 3: "State" is "dozing"'),
        (runs().assign(global_step=[100, 20, 100, 101, 100, 100]), 'line 3: its "global_step" is 20'),
        (runs(global_step=[10, 20]), "learning curves"),
        (runs(algo=["x"], knob=[1, 2]).drop(columns="algo"), '"knob" looks like a setting'),
        (
            {"Step": [0, 1], "a - r": [1, 2], "a - r__MIN": [1, 2], "a - r__MAX": [1, 2]},
            "W&B's export of a chart",
        ),
    ],
)
def test_what_can_be_read_two_ways_is_refused_by_name(read, table, message):
    with pytest.raises(InputError, match=message):
        read(table)


def test_two_files_with_the_same_arm_and_seed_are_kept_apart(tmp_path):
    paths = [tmp_path / "fast.csv", tmp_path / "slow.csv"]
    for path in paths:
        runs(algo=["ppo"]).to_csv(path, index=False)
    assert counts(read_scores(paths)) == {"fast/ppo": (3, 0), "slow/ppo": (3, 0)}


def test_a_logs_file_is_named_for_what_it_is(tmp_path):
    (tmp_path / "monitor.csv").write_text(
        '#{"t_start": 1.5, "env_id": "CartPole-v1"}\nr,l,t\n9,9,0.1\n8,8,0.2\n'
    )
    np.savez(tmp_path / "evaluations.npz", timesteps=[1], results=[[math.pi]], ep_lengths=[[1]])
    zipfile.ZipFile(tmp_path / "book.csv", "w").writestr("xl/workbook.xml", "")
    for name, what in {
        "monitor.csv": "monitor file.*needs",
        "evaluations.npz": "evaluations by.*needs",
        "book.csv": "workbook",
    }.items():
        with pytest.raises(InputError, match=what):
            read_scores([tmp_path / name])
