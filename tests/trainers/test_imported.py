"""`trustlab import`, of logs that the real libraries write."""

import io
import json
import math

import pytest
from rich.console import Console

from trustlab import InputError
from trustlab.plugin.importer import Request
from trustlab.store.files import Folder
from trustlab.store.sweep import Sweep
from trustlab.sweep.commands import importing
from trustlab.trainers.imported import Imported
from trustlab.trainers.metrics.results import scores


def found(source, metric="return", **options):
    """By arm and seed, each run's last value, or why it failed."""
    arms, _ = Imported().find(Request(str(source), metric, **options), importing._is_ours)
    return {
        importing.name_for(arm.labels): {
            run.seed: run.failure or scores(run.snapshot, None)["clean"][metric] for run in arm.runs
        }
        for arm in arms
    }


def write(folder, *paths, text="step,return\n10,0\n20,{}\n"):
    for value, path in enumerate(paths):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text.replace("{}", str(value)))


def events(folder, points, table=None, suffix=""):
    """By the writer that torch's wraps, which takes seconds less to import."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.plugins.text.summary_v2 import text_pb
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    writer = EventFileWriter(str(folder), filename_suffix=suffix)
    if table:
        rows = "\n".join(f"|{key}|{value}|" for key, value in table.items())
        writer.add_event(
            Event(summary=text_pb("hyperparameters/text_summary", f"|param|value|\n|-|-|\n{rows}"))
        )
    for step, value in points:
        writer.add_event(Event(step=step, summary=Summary(value=[{"tag": "return", "simple_value": value}])))
    writer.close()


def contents(folder):
    return {
        path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")
    }


@pytest.mark.parametrize(
    ("layout", "arms"),
    [
        ("{arm}/seed{seed}/progress.csv", ["a2c", "ppo"]),
        ("seed_{seed}/{arm}/logs/train.csv", ["a2c", "ppo"]),
        ("{arm}_s{seed}.csv", ["a2c", "ppo"]),
        ("{arm}/{seed}/rewards.csv", ["a2c", "ppo"]),
        ("{arm}/CartPole-v1_{seed}/progress.csv", ["a2c", "ppo"]),
        ("CartPole-v1__{arm}__{seed}__170000000{seed}/log.csv", ["a2c", "ppo"]),
        (
            "{arm}_lr1e-{size}_{size}4_{seed}_2026-11-0{seed}_10-1{seed}-00.csv",
            ["a2c_lr1e-3_34", "ppo_lr1e-6_64"],
        ),
        ("lr=0.{size},seed={seed}/progress.csv", ["lr=0.3", "lr=0.6"]),
    ],
)
def test_arms_and_seeds_come_from_the_names(tmp_path, layout, arms):
    runs = [(arm, size, seed) for arm, size in (("a2c", 3), ("ppo", 6)) for seed in (1, 2)]
    write(tmp_path, *(layout.format(arm=arm, size=size, seed=seed) for arm, size, seed in runs))
    assert found(tmp_path) == dict(zip(arms, [{1: 0, 2: 1}, {1: 2, 2: 3}], strict=True))


@pytest.mark.parametrize(
    ("names", "pattern", "arms"),
    [
        (["x_1_1", "x_1_2", "x_2_1"], "x_{depth}_{seed}", {"depth=1": {1: 0, 2: 1}, "depth=2": {1: 2}}),
        (["batch_32", "batch_64"], "{arm}", {"batch_32": {0: 0}, "batch_64": {0: 1}}),
        (["wise-sweep-1", "red-sweep-2"], "*-{seed}", {"default": {1: 0, 2: 1}}),
        (["a/2026-01-01/seed1", "a/2026-01-02/seed1"], "{arm}/*", {"a": {0: 0, 1: 1}}),
    ],
)
def test_what_is_ambiguous_is_refused_until_a_pattern_settles_it(tmp_path, names, pattern, arms):
    write(tmp_path, *(f"{name}.csv" for name in names))
    with pytest.raises(InputError, match="--pattern"):
        found(tmp_path)
    assert found(tmp_path, pattern=pattern) == arms


def test_logged_settings_make_arms_that_the_names_hide_and_tasks_stay_apart(tmp_path):
    for time, (task, lr, seed) in enumerate(
        (t, r, s) for t in ("A-v0", "B-v0") for r in (1, 2) for s in (5, 9)
    ):
        table = {
            "seed": seed,
            "env_id": task,
            "lr": lr / 10,
            "half": lr / 20,
            "out": f"o{time}",
            "cuda": seed,
        }
        events(tmp_path / f"{task}__ppo__{seed}__170000000{time}", [(1, 0), (2, time)], table)
    assert found(tmp_path) == {
        "A-v0 lr=0.1": {5: 0, 9: 1},
        "A-v0 lr=0.2": {5: 2, 9: 3},
        "B-v0 lr=0.1": {5: 4, 9: 5},
        "B-v0 lr=0.2": {5: 6, 9: 7},
    }


def test_a_resumed_run_is_one_curve_and_one_that_starts_over_is_another_run(tmp_path):
    events(tmp_path / "seed1", [(1, 1), (2, 2), (3, 99)], suffix="a")
    events(tmp_path / "seed1", [(3, 3), (4, 4)], suffix="b")
    [arm], _ = Imported().find(Request(str(tmp_path), "return"), importing._is_ours)
    assert arm.runs[0].snapshot.curves == {"return": [(1, 1), (2, 2), (3, 3), (4, 4)]}
    events(tmp_path / "seed1", [(1, 7), (4, 7)], suffix="c")
    with pytest.raises(InputError, match="would both be seed 1"):
        found(tmp_path)
    assert found(tmp_path, skip=["seed1/*[ab]"]) == {"default": {1: 7}}


def test_runs_that_ended_early_or_logged_nothing_have_failed(tmp_path):
    write(tmp_path, "seed0/log.csv", "seed1/log.csv")
    write(tmp_path, "seed2/log.csv", text="step,return\n5,7\n")
    write(tmp_path, "seed3/log.csv", text="step,loss\n1,1\n")
    [runs] = found(tmp_path).values()
    assert "ends at step 5" in runs[2] and runs[3] == 'It logged no "return".'
    assert found(tmp_path, keep_short=True)["default"][2] == 7


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_one_table_of_many_runs_is_split_by_its_columns(tmp_path, encoding):
    rows = [(lr, seed, step) for lr in (1, 2) for seed in (3, 4) for step in (10, 20)]

    def save(rows):
        lines = [
            "lr,seed,step,return",
            *(f"{lr},{seed},{step},{lr * seed + step}" for lr, seed, step in rows),
        ]
        (tmp_path / "all.csv").write_bytes("\r\n".join(lines).encode(encoding))

    save(rows)
    assert found(tmp_path) == (arms := {"lr=1": {3: 23, 4: 24}, "lr=2": {3: 26, 4: 28}})
    save(sorted(rows, key=lambda row: row[2]))
    with pytest.raises(InputError, match="--by"):
        found(tmp_path)
    assert found(tmp_path, by=["lr"]) == arms


def test_a_spreadsheets_numbers_are_read_by_their_column_or_refused(tmp_path):
    write(tmp_path, "log.csv", text="step;return\n1.000;-1.369,25\n2.000;1.760,5\nTotal;391,25\n")
    [arm], _ = Imported().find(Request(str(tmp_path), "return"), importing._is_ours)
    assert arm.runs[0].snapshot.curves == {"return": [(1000, -1369.25), (2000, 1760.5)]}
    write(tmp_path, "log.csv", text="step,return\n1,2\n2,(3.5)\n")
    with pytest.raises(InputError, match=r"log.csv row 2: '\(3.5\)' in column 'return' is not a number"):
        found(tmp_path)


def test_a_chart_of_wandb_gives_its_runs_and_one_of_groups_is_refused(tmp_path):
    def export(*runs, least=""):
        names = [
            f"{run} - {name}{end}" for run in runs for name in ("_step", "return") for end in ("", "__MIN")
        ]
        cells = [[step, *[1, 1, step + 1, least or step + 1] * len(runs)] for step in (10, 20)]
        cells.append([30, *[1, 1, 31, 31], *[""] * 4 * (len(runs) - 1)][: len(names) + 1])
        lines = (",".join(f'"{cell}"' for cell in row) for row in (["global_step", *names], *cells))
        (tmp_path / "wandb_export_2026-11-02T10_11_12.000+01_00.csv").write_text("\n".join(lines))

    export("ppo_1", "ppo_2", "dqn_1", "dqn_2")
    assert found(tmp_path, keep_short=True) == {"dqn": {1: 21, 2: 21}, "ppo": {1: 31, 2: 21}}
    export("Group: ppo", least="3")
    with pytest.raises(InputError, match="turn grouping off"):
        found(tmp_path)


@pytest.mark.slow
def test_what_stable_baselines_writes_is_read_as_it_reads_it(tmp_path):
    import gymnasium as gym
    from stable_baselines3 import A2C
    from stable_baselines3.common.callbacks import EvalCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.monitor import Monitor, load_results

    returns, tests = {}, {}
    for seed in (1, 2):
        folder = str(tmp_path / f"a2c/seed{seed}")
        test = EvalCallback(Monitor(gym.make("CartPole-v1")), log_path=folder, eval_freq=50, verbose=0)
        envs = make_vec_env("CartPole-v1", 2, seed, monitor_dir=folder)
        A2C("MlpPolicy", envs, seed=seed, tensorboard_log=folder).learn(300, test)
        returns[seed], tests[seed] = load_results(folder).r.iloc[-1], pytest.approx(test.last_mean_reward)
    assert found(tmp_path, "monitor.csv::return", keep_short=True) == {"a2c": returns}
    assert found(tmp_path, "eval/mean_reward") == {"a2c": tests} == found(tmp_path, "results")
    with pytest.raises(InputError, match=r'"evaluations.npz::return" or "monitor.csv::return"'):
        found(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("store", ["mlflow.db", "mlruns"])
def test_an_experiment_of_mlflow_is_grouped_by_its_parameters_and_left_alone(tmp_path, monkeypatch, store):
    from mlflow import MlflowClient

    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    client = MlflowClient(f"{'sqlite:///' if store == 'mlflow.db' else 'file://'}{tmp_path / store}")
    experiment = client.create_experiment("old", str(tmp_path / "artifacts"))
    for lr, seed in ((lr, seed) for lr in (1, 2) for seed in (3, 4)):
        run = client.create_run(experiment).info.run_id
        client.log_param(run, "lr", lr), client.log_param(run, "seed", seed)
        client.log_metric(run, "return", lr * seed, step=2), client.log_metric(run, "return", 0, step=1)
        client.set_terminated(run, "FAILED" if lr * seed == 8 else "FINISHED")
    before = contents(tmp_path)
    assert found(tmp_path) == {"lr=1": {3: 3, 4: 4}, "lr=2": {3: 6, 4: "MLflow has it as FAILED."}}
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_logs_in_the_workspace_itself_become_a_whole_sweep_without_their_secrets(tmp_path):
    write(tmp_path, "ppo/seed1/log.csv", "ppo/seed2/log.csv", "dqn/seed1/log.csv")
    write(tmp_path, "dqn/seed2/log.csv", text="step,return\n10,1\n20,nan\n")
    write(tmp_path, "ppo/seed1/config.json", text=json.dumps({"password": "hunter2-xyzzy"}))
    before = contents(tmp_path)
    for score, expected in ((None, [0, 1]), ("{last: 2}", [0, 0.5])):
        request, console = Request(str(tmp_path), "return", "reward"), Console(file=io.StringIO())
        importing.import_runs(request, Folder(tmp_path), "old", "trustlab import", None, score, console, id)
        sweep = Sweep.open(tmp_path, "old")
        assert [*sweep.scores(sweep.arm("ppo")).values()] == expected and not sweep.damage()
    assert sweep.counts["diverged"] == 1 and math.isnan(sweep.scores(sweep.arm("dqn"))[2])
    after = contents(tmp_path)
    assert before.items() <= after.items() and not any(
        b"xyzzy" in after[p][0] for p in after.keys() - before.keys() if after[p]
    )


def test_arms_that_differ_only_in_spelling_are_pointed_out(tmp_path):
    (tmp_path / "runs.csv").write_text("algo,seed,step,return\nPPO,1,10,1\nppo,1,20,2\nppo,2,20,3\n")
    _, said = Imported().find(Request(str(tmp_path / "runs.csv"), "return"), importing._is_ours)
    assert '"algo=PPO", "algo=ppo" are spelled differently, and so counted apart.' in said
