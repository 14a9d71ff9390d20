"""A metric has one source, and we know which."""

import io
import json
import shutil
from pathlib import Path
from statistics import fmean

import pytest
from rich.console import Console

from tests.sweeps import trained
from tests.trainers.command.scripts import curves, first, swept
from trustlab.errors import InputError, Notice
from trustlab.report.compare.scores import sweep_scores
from trustlab.report.sections.account import cost
from trustlab.report.view import SweepView
from trustlab.store.results.descriptions import describe_score
from trustlab.sweep.commands.status import show_status
from trustlab.sweep.messages import unmeasured
from trustlab.trainers.metrics.files import FilesReader
from trustlab.trainers.metrics.history import History
from trustlab.trainers.metrics.sources import Report, Source, labels

TRAIN_AND_EVAL = """
    import os, time
    seed = int(os.environ["TRUSTLAB_SEED"])
    os.makedirs(folder := f"logs/{time.time()}")
    for name, gain in (("train", 1), ("eval", 1 + seed)):
        with open(f"{folder}/{name}_seed{seed}.csv", "w") as file:
            print("step,return", f"10,{gain}", f"20,{2 * gain}", sep="\\n", file=file)
"""


def record(sweep):
    return sweep.record(sweep.arms[0].runs[0])


def status(sweep):
    show_status(sweep.workspace, sweep.name, Console(file=(text := io.StringIO())))
    return text.getvalue()


def test_a_name_in_two_files_is_refused_with_both_and_correcting_it_trains_nothing(tmp_path):
    """On seed 0 the files happen to agree."""
    sweep = swept(tmp_path, TRAIN_AND_EVAL, seeds=2)
    both = r'"return" could mean "eval_seed\*.csv::return" or "train_seed\*.csv::return"'
    with pytest.raises(InputError, match=both):
        sweep_scores(sweep)
    run = sweep.arms[0].runs[1]
    assert "could mean" in next(unmeasured(sweep, run, sweep.record(run))) and "could mean" in status(sweep)
    for metric, expected in (("eval_seed*.csv::return", [2, 4]), ("train*::return", [2, 2])):
        sweep = swept(tmp_path, TRAIN_AND_EVAL, seeds=2, metric=metric)
        assert [row.value for row in sweep_scores(sweep).rows] == expected and record(sweep).attempts == 1
    assert "is its last reported value. It comes from train_seed*.csv." in status(sweep)
    assert SweepView(sweep).curves(sweep.arms[0])["train*::return"][1].tolist() == [[10, 1], [20, 2]]


def test_a_sweep_that_a_release_stored_resumes_and_takes_more_seeds_by_its_old_rules(tmp_path):
    """Seed 0 had finished and seed 1 had failed half-way. By today's rules the name would be ambiguous."""
    folder = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "tmp/project")
    with pytest.warns(Notice, match="final_stretch is false"):
        sweep = trained(folder / "script.yaml", folder / "runs", ["seeds=3"])
    assert sweep.scores(sweep.arms[0]) == {0: 120, 1: 121, 2: 122}
    assert [sweep.record(run).attempts for run in sweep.arms[0].runs] == [1, 2, 1]
    for name in ("return", "length"):
        assert len({tuple(step for step, _ in curves(sweep, seed)[name]) for seed in range(3)}) == 1
    with pytest.warns(Notice, match="final_stretch is false"):
        sweep = trained(folder / "function.yaml", folder / "runs", ["seeds=3"])
    assert sweep.scores(sweep.arms[0]) == {0: 120, 1: 121, 2: 122}
    assert curves(sweep, 1)["return"][:2] == [(1, 2), (2, 3)] and first(sweep, 1).keys() == {"return"}


def test_a_mean_and_a_deviation_are_both_named(tmp_path):
    sweep = swept(tmp_path, "print('\\x1b[32mmean return=200\\x1b[0m std return=12')")
    assert first(sweep) == {"printed mean::return": 200, "printed std::return": 12}
    assert sweep.scores(sweep.arms[0], "mean return") == {0: 200}


def test_the_word_before_a_name_keeps_lines_apart(tmp_path):
    sweep = swept(tmp_path, "print('policy loss: 1\\nvalue loss: 2\\nTotal return: 3')")
    assert first(sweep) == {"printed policy::loss": 1, "printed value::loss": 2, "return": 3}


def test_a_curve_and_a_summary_are_both_kept(tmp_path):
    source = """
        for step, value in ((1, 5), (2, 9), (3, 7)):
            print(f"step={step} return={value} loss={-value}")
        open("summary.csv", "w").write("return,loss\\n9,-7")
    """
    sweep = swept(tmp_path, source, metric="summary.csv::return")
    assert first(sweep) == {"printed::return": 7, "summary.csv::return": 9, "loss": -7}
    assert curves(sweep) == {"printed::return": [(1, 5), (2, 9), (3, 7)], "loss": [(1, -5), (2, -9), (3, -7)]}


def test_a_progress_bar_reports_each_value_once_and_yields_to_exact_ones(tmp_path):
    source = """
        from tqdm import tqdm
        for index in (bar := tqdm(range(3), desc="Progress", mininterval=0)):
            bar.set_postfix({"return": index + 0.123456, "loss": index + 0.5})
            bar.refresh()
            print(f"return={index + 0.123456}")
    """
    assert curves(swept(tmp_path, source)) == {
        "return": [(1, 0.123456), (2, 1.123456), (3, 2.123456)],
        "loss": [(1, 0.5), (2, 1.5), (3, 2.5)],
    }


RANKS = {
    "variable": """
        import os, subprocess, sys
        if "RANK" not in os.environ:
            again = [sys.executable, __file__]
            ranks = [subprocess.Popen(again, env=os.environ | {"RANK": rank}) for rank in "012"]
            sys.exit(max(rank.wait() for rank in ranks))
        for step in range(1, 41):
            print(f"step={step}", "return:", step + int(os.environ["RANK"]))
    """,
    "prefix": """
        for step in range(1, 41):
            for rank in range(3):
                print(f"[rank{rank}]: step={step} return={step + rank}")
    """,
    "torch": """
        import os, torch.distributed as dist, torch.multiprocessing as mp
        def work(rank):
            dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)
            for step in range(1, 41):
                print(f"step={step} return={step + rank}")
            dist.barrier()
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        mp.start_processes(work, nprocs=2, start_method="fork")
    """,
}


@pytest.mark.parametrize("way", ["variable", "prefix", pytest.param("torch", marks=pytest.mark.slow)])
def test_of_ranks_that_each_print_the_metric_rank_0_counts(tmp_path, way):
    sweep = swept(tmp_path, RANKS[way])
    assert curves(sweep)["return"] == [(step, step) for step in range(1, 41)]
    assert sweep.scores(sweep.arms[0], "printed rank 1::return") == {0: 41}


def test_processes_without_ranks_are_named(tmp_path):
    source = """
        from multiprocessing import get_context
        for n in (1, 2):
            get_context("fork").Process(target=print, args=[f"return={n}"]).start()
    """
    assert first(swept(tmp_path, source)) == {
        "printed ForkProcess-1::return": 1,
        "printed ForkProcess-2::return": 2,
    }


@pytest.mark.slow
def test_tensorboard_folders_and_writers_that_overlap_are_kept_apart(tmp_path):
    source = """
        from tensorboardX import SummaryWriter
        writer, other = SummaryWriter(), SummaryWriter("shared")
        second = SummaryWriter("shared", filename_suffix=".second")
        for step in (1, 2):
            writer.add_scalars("return", {"train": step, "eval": 10 * step}, step)
            other.add_scalar("loss", step, step), second.add_scalar("loss", -step, step)
        for each in (writer, other, second):
            each.close()
    """
    found = first(swept(tmp_path, source))
    assert (found.pop("tensorboard/train::return"), found.pop("tensorboard/eval::return")) == (2, 20)
    assert found.keys() == {"tensorboard::loss", "tensorboard/#2::loss"} and {*found.values()} == {2, -2}


@pytest.mark.slow
def test_a_retrys_folder_replaces_the_old(tmp_path):
    source = """
        import os, sys
        from tensorboard.summary import Writer
        retry = os.path.exists("tb/PPO_1")
        writer = Writer(f"tb/PPO_{1 + retry}")
        for step in (1, 2, 3)[: 2 + retry]:
            writer.add_scalar("return", step + 10 * retry, step)
        writer.close()
        sys.exit(not retry)
    """
    assert swept(tmp_path, source).counts["failed"] == 1
    sweep = swept(tmp_path, source)
    assert first(sweep) == {"return": 13} and curves(sweep) == {"return": [(1, 11), (2, 12), (3, 13)]}


def followed(folder, versions):
    """The values of `return` after a file has held each of those texts in turn."""
    written, history = FilesReader(folder, folder, lambda _: None), History(None)
    for index, text in enumerate(versions):
        (folder / "log.csv").write_bytes(text.encode())
        for report in written.read(finished=index == len(versions) - 1):
            history.take(report)
    return history.until()["return"].points[:, 1].tolist()


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        (["return\n1\n2", "return\n1\n25"], [1, 25]),
        (["return\n1\n", "", "return\n2\n", "return\n3\n"], [3]),
        (["return\n1\n", "return,loss\n1,\n2,5\n"], [1, 2]),
        (['note,return\n"a\n', 'note,return\n"a\nb",1\n'], [1]),
        (["\ufeffreturn; loss\r\n1; 2\r\n"], [1]),
        (["step;return\n1;1\n2;1,234\n"], [1, 1.234]),
        (['return\n"1,234.5"\n85%\n[2.]\n"tensor(3., grad_fn=<Mean>)"\nNone\n'], [1234.5, 85, 2, 3]),
        (["My run\n\nnote,return\nwarming up,\ngo,1\n"], [1]),
        (['# a title\nnote,return\n"' + "x" * 200_000 + '",1\ny,2\n'], [2]),
        (["return,note\n" + f"1,{'x' * 100_000}\n" * 530 + "2,\n"], [1] * 530 + [2]),
    ],
    ids=[
        *("no last newline", "rewritten", "new column", "quoted", "spreadsheet"),
        *("decimal comma", "as printed", "title", "huge cell", "over 50 MB"),
    ],
)
def test_a_csv_file_is_read_to_its_last_row(tmp_path, versions, expected):
    assert followed(tmp_path, versions) == expected


def test_a_csv_file_that_cant_be_read_is_named(tmp_path):
    sweep = swept(tmp_path, "open('log.csv', 'w', encoding='utf-16').write('return\\n1\\n')")
    assert "log.csv isn't read: write it in UTF-8" in record(sweep).error
    sweep = swept(tmp_path, "open('log.csv', 'w').write('return\\n1\\n2 +/- 1\\n')")
    assert "has cells like '2 +/- 1'" in record(sweep).notes[0]


def reported(**sources):
    history = History(None)
    for kind, values in sources.items():
        for value in values:
            history.take(Report({"return": value}, None, Source(kind)))
    history.end(1)
    return history.until()


EXACT = [0.123456 * 3**power for power in range(12)]


@pytest.mark.parametrize(
    ("printed", "logged", "source"),
    [
        ([round(x, 2) for x in EXACT], EXACT, "tensorboard"),
        ([float(f"{x:.3g}") for x in EXACT], EXACT, "tensorboard"),
        (EXACT[::2], EXACT, "tensorboard"),
        (EXACT[-1:], EXACT, "tensorboard"),
        (EXACT, EXACT[:-2], "printed"),
        (EXACT[3:4], EXACT, None),
        ([1, 2, 3], [1.4, 2.4, 3.4], None),
        ([x + 0.01 for x in EXACT], EXACT, None),
    ],
    ids=["decimals", "digits", "some", "last", "unflushed", "a middle one", "near", "shifted"],
)
def test_the_same_values_twice_are_no_ambiguity(printed, logged, source):
    assert getattr(reported(printed=printed, tensorboard=logged).get("return"), "source", None) == source


def test_a_sources_name_keeps_only_the_numbers_that_tell_it_apart():
    files = [Source("csv", f"out/17{rank}/seed7_rank{rank}.csv") for rank in (0, 1)]
    assert list(labels(files).values()) == ["seed*_rank0.csv", "seed*_rank1.csv"]


@pytest.mark.slow
def test_wandb_is_scored_as_wandb_scores_it(tmp_path):
    source = """
        import json, wandb
        run = wandb.init()
        run.define_metric("best", summary="max")
        run.define_metric("val/*", step_metric="round")
        for index, value in enumerate((1, 5, 2)):
            wandb.log({"return": -1, "round": 10 * index}, commit=False)
            wandb.log({"return": value, "best": value, "eval": {"reward": value}})
            wandb.log({"val/loss": value})
        wandb.log({"late": 1}, step=20), wandb.log({"late": 2}, step=20), wandb.log({"late": 3}, step=10)
        wandb.log({"told": 1}), wandb.log({"told": 2})
        run.summary["told"] = 7
        json.dump(run.summary._as_dict(), open("theirs.json", "w"))
    """
    sweep = swept(tmp_path, source, metric="eval/reward")
    ours = first(sweep)
    theirs = json.loads(sweep.runs.own_folder(sweep.arms[0].runs[0].id).read("theirs.json"))
    assert ours["best"] == ours["best.max"] == theirs["best"]["max"] == 5
    assert ours["eval.reward"] == ours["eval/reward"] == theirs["eval"]["reward"] == 2
    assert all(ours[name] == theirs[name] for name in ("return", "val/loss", "late", "told"))
    assert curves(sweep)["return"] == [(0, 1), (2, 5), (4, 2)]
    assert curves(sweep)["val/loss"] == [(0, 1), (10, 5), (20, 2)]
    assert "its summary in W&B, the max. It comes from the script's calls" in describe_score(
        sweep, sweep.arms, "best"
    )


@pytest.mark.slow
def test_mlflow_is_scored_as_mlflow_scores_it_and_its_runs_are_kept_apart(tmp_path):
    source = """
        import mlflow, time
        with mlflow.start_run() as run:
            for step, value in ((1, 1), (3, 9), (2, 5)):
                mlflow.log_metrics({"return": value, "loss": value}, step=step)
                mlflow.log_metric("stepless", value)
                time.sleep(0.002)
            with mlflow.start_run(nested=True):
                mlflow.log_metric("loss", 100)
        assert mlflow.get_run(run.info.run_id).data.metrics == {"return": 9, "loss": 9, "stepless": 5}
    """
    sweep = swept(tmp_path, source)
    assert first(sweep) == {"return": 9, "stepless": 5, "mlflow::loss": 9, "mlflow run 2::loss": 100}
    assert curves(sweep)["return"] == [(1, 1), (2, 5), (3, 9)]


@pytest.mark.slow
@pytest.mark.parametrize("logs", [["stdout"], ["stdout", "csv", "tensorboard"]])
def test_stable_baselines3s_logs_are_one_metric(tmp_path, logs):
    source = f"""
        import numpy as np
        from stable_baselines3.common.logger import configure
        logger = configure("logs", {logs})
        for step, value in enumerate(np.random.default_rng(0).normal(size=8), 1):
            logger.record("rollout/ep_rew_mean", value), logger.record("time/total_timesteps", 100 * step)
            if step > 2:
                logger.record("train/loss", 1 / step)
            logger.dump(100 * step)
        logger.close()
    """
    sweep = swept(tmp_path, source, metric="rollout/ep_rew_mean")
    assert first(sweep).keys() - {"time/total_timesteps"} == {"rollout/ep_rew_mean", "train/loss"}
    assert first(sweep)["rollout/ep_rew_mean"] == pytest.approx(0.947 if len(logs) == 1 else 0.94708096)
    assert len(curves(sweep)["rollout/ep_rew_mean"]) == 8 and record(sweep).reported_steps == 800


SAVES_ON_SIGTERM = """
    import os, pathlib, signal, sys
    saved = pathlib.Path("saved")
    start = int(saved.read_text()) if saved.exists() else 0
    def save(*_):
        saved.write_text(str(epoch))
        sys.exit(0)
    signal.signal(signal.SIGTERM, save)
    assert signal.getsignal(signal.SIGTERM) is save
    for epoch in range(start + 1, 5):
        print(f"return={epoch // 4}")
        if epoch == 3:
            os.kill(os.getpid(), signal.SIGTERM)
"""


def test_a_script_that_exits_with_0_on_sigterm_resumes_and_keeps_its_values_without_steps(tmp_path):
    sweep = swept(tmp_path, SAVES_ON_SIGTERM)
    assert first(sweep) == {"return": 1} and "SIGTERM interrupted" in record(sweep).notes[0]
    assert curves(sweep) == {"return": [(1, 0), (2, 0), (3, 0), (4, 1)]}


def test_a_script_that_sigterm_keeps_interrupting_has_not_finished(tmp_path):
    sweep = swept(tmp_path, SAVES_ON_SIGTERM.replace("epoch == 3", "True"))
    assert sweep.counts["failed"] == 1 and "run the sweep again to resume" in record(sweep).error


@pytest.mark.parametrize(("loading", "expected"), [("cat saved", [1, 2, 3, 4]), ("true", [3, 4])])
def test_values_without_steps_go_on_only_if_the_script_reads_what_it_saved(tmp_path, loading, expected):
    (tmp_path / "train.sh").write_text(
        f"if [ -e saved ]; then {loading}; echo b > new; mv new saved; echo return=3; echo return=4; "
        "else echo a > saved; echo return=1; echo return=2; exit 1; fi"
    )
    for _ in range(2):
        sweep = swept(tmp_path, "", {"command": "sh train.sh"})
    assert [value for _, value in curves(sweep)["return"]] == expected


def test_ending_its_own_workers_does_not_interrupt_a_script(tmp_path):
    source = """
        import multiprocessing, signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        context = multiprocessing.get_context("fork")
        ready = context.Event()
        worker = context.Process(target=lambda: (ready.set(), time.sleep(600)))
        worker.start(), ready.wait(), worker.terminate(), worker.join()
        print(f"return={worker.exitcode}")
    """
    assert first(swept(tmp_path, source)) == {"return": 0}


@pytest.mark.parametrize(
    ("checkpoint", "second", "expected"),
    [(True, [1, 5], [1, 2, 1, 5]), (True, [1], [1, 2, 1]), (True, [1, 2, 3], [1, 2, 3]), (False, [4], [4])],
)
def test_values_without_steps_go_on_unless_the_script_started_over(tmp_path, checkpoint, second, expected):
    for values in ([1, 2], second):
        history = History(tmp_path)
        if checkpoint:
            history.go_on()
        for value in values:
            history.take(Report({"return": value}, None, Source("printed")))
        history.end(1)
        history.close()
    assert History(tmp_path).until()["return"].points[:, 1].tolist() == expected


def test_a_script_that_is_killed_gets_a_hint_of_memory(tmp_path):
    error = record(swept(tmp_path, "import os; os.kill(os.getpid(), 9)")).error
    assert "memory runs out" in error.splitlines()[-1] and "resources.memory" in error


def test_a_scripts_steps_are_those_that_it_reported(tmp_path):
    source = "print('steps=9999 lr=1')\nfor step in (100, 200): print(f'step={step} return=1')"
    _, table = cost(swept(tmp_path, source, seeds=2))
    assert table.rows[0][table.header.index("Steps")] == "400"


def test_hundreds_of_values_are_scored_by_their_final_stretch_and_few_by_the_last(tmp_path):
    source = """
        for episode in range(1, 1001):
            print(f"step={episode**2} return={episode}", f"few={episode}" * (episode % 100 == 0))
    """
    sweep = swept(tmp_path, source)
    assert first(sweep) == {"return": fmean(range(949, 1001)), "few": 1000}
    assert describe_score(sweep, sweep.arms) == (
        "A run's return is the mean of its reported values in the last tenth of its steps. "
        "It comes from what the script printed."
    )
    for evaluation in ({"score": "last"}, {"final_stretch": False}):
        assert first(swept(tmp_path, source, eval=evaluation))["return"] == 1000


def test_a_function_is_scored_by_its_final_stretch_too(tmp_path):
    (tmp_path / "many.py").write_text(
        "def f(settings, seed):\n    yield from ({'return': n} for n in range(300))"
    )
    (tmp_path / "f.yaml").write_text("agent: {function: 'many:f'}\nseeds: 1")
    sweep = trained(tmp_path / "f.yaml", tmp_path / "runs")
    assert first(sweep) == {"return": fmean(range(270, 300))} and record(sweep).reported_steps == 300
    assert describe_score(sweep, sweep.arms).endswith("in the last tenth of its steps.")
