"""Metrics are read from whatever a script already does."""

import sys
import time
import venv
from contextlib import closing
from dataclasses import replace

import pytest

from tests.network import packets_sent
from tests.sweeps import stored, trained
from tests.trainers.command.scripts import curves, first, received, swept, write
from trustlab.places import PACKAGE
from trustlab.plugin import Engine
from trustlab.store.run.records import MAX_LOG_BYTES
from trustlab.trainers.command import Command
from trustlab.trainers.metrics import stdout


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("step=10, return=-1.5e2 eval/loss = .5.", {"step": 10, "return": -150, "eval/loss": 0.5}),
        ("global_step=7, episodic_return=[23.]", {"global_step": 7, "episodic_return": 23}),
        ("a=tensor(1.5, grad_fn=<Mean>) b=np.float64(2) c=array([3.])", {"a": 1.5, "b": 2, "c": 3}),
        ("return: 1.5", {"return": 1.5}),
        ("return=    -9.5", {"return": -9.5}),
        ("return=1,234.5, success=85%", {"return": 1234.5, "success": 85}),
        ("Epoch: 3/10 | loss:0.25 | won=3/10", {"Epoch": 3, "loss": 0.25}),
        ("{'loss': 0.5, 'epoch': 2}", {"loss": 0.5, "epoch": 2}),
        ("mean return=200 std return=12", {"mean::return": 200, "std::return": 12}),
        ("train loss=1 acc=2 | val acc=3", {"train::loss": 1, "train::acc": 2, "val::acc": 3}),
        ("red return=1, blue return=2", {"red::return": 1, "blue::return": 2}),
        ("return=1 return=2", {"return": 1, "#2::return": 2}),
        ('{"phase": "eval", "return": 2}', {"eval::return": 2}),
        ("episode 5 finished, return=3", {"return": 3}),
        ("policy loss: 1", {"policy::loss": 1}),
        ("Eval mean episode return=2", {"eval mean episode::return": 2}),
        ("INFO return=3 outcome: won length=4 level=easy lives=1", {"return": 3, "length": 4, "lives": 1}),
        ("12:30:45 train.py:23: on cuda:0, see http://host:80", {}),
        ('{"eval": {"return": 2}, "phase": "warm-up", "best": null}', {"eval/return": 2}),
        ("took=3s total=1,23 date=2026-01-02 v=1.2.3 sizes=[1, 2] name=info", {}),
    ],
)
def test_printed_lines(line, expected):
    assert stdout.parse(line, None) == expected


def test_a_pattern_reads_any_other_line(tmp_path):
    source = "for i in (10, 20): print(f'It {i}: reward {i / 4} other=3', end='\\r')"
    sweep = swept(tmp_path, source, {"script": {"pattern": r"It (?P<step>\d+): reward (?P<return>\S+)"}})
    assert first(sweep) == {"return": 5} and curves(sweep) == {"return": [(10, 2.5), (20, 5)]}


def test_a_printed_password_is_no_metric(tmp_path):
    assert first(swept(tmp_path, "print('password=20481632 tokens=20481632')")) == {"tokens": 20481632}


def test_any_program_will_do(tmp_path):
    (tmp_path / "train.sh").write_text('#!/bin/sh\necho "return=${1#--seed=}" >&2\n')
    sweep = swept(tmp_path, "", {"command": "./train.sh"}, seeds=[6])
    assert first(sweep) == {"return": 6}


LOGGERS = {
    "printed": ("", "print(f'step={step} return={step / 10}')"),
    "csv": (
        "log = open('progress.csv', 'w', buffering=1); log.write('time/total_timesteps,return,note\\n')",
        "log.write(f'{step},{step / 10},text\\n')",
    ),
    "tensorboard": (
        "from tensorboard.summary import Writer; writer = Writer('runs/1')",
        "writer.add_scalar('return', step / 10, step); writer.flush()",
    ),
    "wandb": (
        "import wandb; wandb.login(); wandb.init(project='p', mode='online'); assert wandb.run.offline",
        "wandb.log({'return': step / 10, 'text': 'x'}, step=step)",
    ),
    "mlflow": ("import mlflow", "mlflow.log_metric('return', step / 10, step=step)"),
}


@pytest.mark.parametrize(
    "logger",
    [pytest.param(name, marks=[pytest.mark.slow] * (name in ("wandb", "mlflow"))) for name in LOGGERS],
)
def test_metrics_arrive_while_it_runs_and_a_rung_ends_at_the_first_report_past_it(tmp_path, logger):
    """The script never ends, so only a live reading gets there."""
    begin, log = LOGGERS[logger]
    source = f"import time\n{begin}\nfor step in (10, 20, 30, 40):\n    {log}\ntime.sleep(600)"
    sweep = stored(write(tmp_path, source, train={"steps": 100}), tmp_path / "runs")
    with (
        sweep.trying(sweep.arms[0].runs[0]) as run,
        closing(Command().start([replace(run, folder=tmp_path / "runs/own")], None, Engine())) as training,
    ):
        deadline = time.monotonic() + 240
        while training.steps < 25 and time.monotonic() < deadline:
            training.advance(25)
        snapshot = training.snapshot(0)
    assert (snapshot.steps, snapshot.curves) == (30, {"return": [(10, 1), (20, 2), (30, 3)]})


@pytest.mark.slow
def test_a_script_reads_its_settings_from_wandb_config_and_its_summary_counts(tmp_path):
    source = """
        import json, wandb
        with wandb.init(config={"lr": 1, "kept": 2}) as run:
            json.dump(dict(wandb.config), open("got.json", "w"))
            run.summary["return"] = 3
    """
    given = {"lr": 1e-5, "opt": {"name": "no"}}
    sweep = swept(tmp_path, source, given | {"script": {"flags": "none"}})
    assert received(sweep) == given | {"kept": 2, "seed": 0} and first(sweep) == {"return": 3}


def test_a_name_that_is_both_printed_and_logged_is_counted_once(tmp_path):
    source = """
        with open("log.csv", "w") as log:
            print("step,return", file=log)
            for step in (1, 2):
                print(f"return={step}.1"), print(f"{step * 100},{step}.125", file=log)
    """
    assert curves(swept(tmp_path, source)) == {"return": [(100, 1.125), (200, 2.125)]}


def test_a_failure_shows_the_command_its_last_lines_and_no_traceback_of_ours(tmp_path):
    sweep = swept(tmp_path, "print('return=1')\nraise ValueError('bad luck')")
    error = sweep.record(sweep.arms[0].runs[0]).error
    assert "| return=1\n" in error and "train.py --seed=0\n" in error and str(PACKAGE) not in error
    assert error.endswith("It ended with status 1: ValueError: bad luck\n")


def test_a_script_without_a_metric_fails_with_the_remedy_and_one_that_ends_in_nan_diverges(tmp_path):
    sweep = swept(
        tmp_path, "import sys\nprint('return=nan loss=1' if '--seed=1' in sys.argv else 'hello')", seeds=2
    )
    assert 'print one as "return=1.5"' in sweep.record(sweep.arms[0].runs[0]).error
    assert (sweep.counts["failed"], sweep.counts["diverged"]) == (1, 1)


def test_only_the_end_of_a_flood_is_kept(tmp_path):
    sweep = swept(tmp_path, "for i in range(30_000): print('x' * 99)\nprint('return=1')")
    log = sweep.runs.log(sweep.arms[0].runs[0].id)
    assert (len(log.text), log.length, log.last_lines(1)) == (MAX_LOG_BYTES, 3_000_009, ["return=1"])


RESUMING = """
    import os, pathlib, sys
    saved = pathlib.Path({place}, "saved")
    start = int(saved.read_text()) if saved.exists() else 0
    for step in range(start + 1, 7):
        print(f"step={{step}} return={{10 * step + bool(start)}}")
        if step == 2:
            saved.write_text("2")
        if step == 4 and not start:
            sys.exit(3)
"""


@pytest.mark.parametrize("place", ["os.environ['TRUSTLAB_RUN_DIR']", "'.'"])
@pytest.mark.parametrize("on_s3", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_script_goes_on_from_its_own_checkpoint_with_one_point_a_step(tmp_path, request, place, on_s3):
    workspace = request.getfixturevalue("s3_workspace") if on_s3 else tmp_path / "runs"
    spec = write(tmp_path, RESUMING.format(place=place))
    assert trained(spec, workspace).counts["failed"] == 1
    sweep = trained(spec, workspace)
    assert curves(sweep) == {"return": [(1, 10), (2, 20), (3, 31), (4, 41), (5, 51), (6, 61)]}
    assert sweep.runs.own_folder(sweep.arms[0].runs[0].id).read("saved") == b"2"
    assert sweep.runs.log(sweep.arms[0].runs[0].id).text.count(b"\n") == 8


def test_rows_that_the_users_own_file_had_are_no_values_of_a_run(tmp_path):
    (tmp_path / "log.csv").write_text("return\n99\n")
    sweep = swept(tmp_path, "print(1, 2, sep='\\n', file=open('log.csv', 'a'))")
    assert curves(sweep) == {"return": [(1, 1), (2, 2)]}


def test_it_runs_in_another_virtual_environment_whose_own_sitecustomize_still_runs(tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    [packages] = tmp_path.glob("other/lib/*/site-packages")
    (packages / "sitecustomize.py").write_text("VALUE = 8")
    source = "import sitecustomize as s, importlib.util as u\nprint(f'return={s.VALUE}', u.find_spec('ray'))"
    sweep = swept(tmp_path, source, {"command": "other/bin/python train.py"})
    assert first(sweep) == {"return": 8} and sweep.runs.log(sweep.arms[0].runs[0].id).text.endswith(b"None\n")


@pytest.mark.slow
def test_a_script_that_asks_wandb_to_go_online_sends_no_packet(tmp_path):
    begin, _ = LOGGERS["wandb"]
    write(tmp_path, f"{begin}; wandb.log({{'return': 1}}); wandb.finish()")
    train = "from tests.sweeps import trained; assert trained('script.yaml', 'runs').counts['done']"
    assert packets_sent([sys.executable, "-c", train], tmp_path, {"PYTHONPATH": str(PACKAGE.parent)}) == 0
