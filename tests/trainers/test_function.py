import itertools
import shutil
from pathlib import Path

import pytest

from tests.algorithms.ppo.packs import assert_identical
from tests.sweeps import stored, trained
from trustlab.errors import InputError
from trustlab.plugin import Engine
from trustlab.plugin.settings import Evaluation
from trustlab.spec.load import load
from trustlab.trainers.function import Function

_modules = itertools.count()


@pytest.fixture
def spec_of(tmp_path):
    def write(body, keys="", arguments="settings, seed"):
        module = f"own_trainer_{next(_modules)}"
        source = f"import random, numpy\ndef train({arguments}):\n    " + body.replace("\n", "\n    ")
        (tmp_path / f"{module}.py").write_text(source)
        (path := tmp_path / "own.yaml").write_text(
            "name: own\nenv: {id: CartPole-v1, max_episode_steps: 7}\ntrain: {steps: 1000}\nseeds: [3, 4]\n"
            f"agent: {{function: '{module}:train', {keys}}}\n"
        )
        return path

    return write


def first_run(spec):
    sweep = stored(spec, spec.parent / "runs")
    sweep.local_run(sweep.arms[0], None)
    return sweep.arms[0].runs[0]


def finish(run, until=1000, snapshot=None):
    trainer = Function().start([run], snapshot and [snapshot], Engine())
    while trainer.steps < until:
        trainer.advance(until)
    trainer.close()
    return trainer.snapshot(0)


def test_a_function_is_swept_with_its_settings_and_seeds(spec_of, tmp_path):
    body = "return {'return': s['gain'] * seed + s['steps'] + s['env']['max_episode_steps']}"
    sweep = trained(spec_of(body, "gain: 0.5", "s, seed"), tmp_path / "runs")
    assert sweep.scores(sweep.arms[0], "return", "clean") == {3: 1008.5, 4: 1009}


def test_yields_make_curves_and_the_latest_values_are_the_result(spec_of):
    body = "for i in range(1, 1001): yield {'steps': i, 'loss': numpy.float32(i)}\nreturn {'return': 2}"
    run = first_run(spec_of(body))
    end = finish(run)
    assert Function().evaluate(run, end, Evaluation()) == {"clean": {"loss": 1000, "return": 2}}
    assert [step for step, _ in end.curves["loss"]] == [*range(1, 50), *range(50, 1000, 20)]
    assert Function().evaluate(run, finish(run, until=300), Evaluation()) == {"clean": {"loss": 300}}


def test_a_resumed_function_ends_as_an_uninterrupted_one_even_on_global_generators(spec_of):
    body = "for i in range(1, 11): yield {'steps': 100 * i, 'a': random.random(), 'b': numpy.random.rand()}"
    run = first_run(spec_of(body))
    assert_identical(finish(run, snapshot=finish(run, until=400)), finish(run))


def test_a_metric_that_ends_as_nan_marks_the_run_diverged(spec_of, tmp_path):
    sweep = trained(
        spec_of("yield {'return': 1}\nyield {'return': 1e999 * (seed - 3) if seed > 3 else 2}"), tmp_path
    )
    assert [sweep.outcome(sweep.arms[0], run) for run in sweep.arms[0].runs] == ["done", "diverged"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("pass", "gave no metric"),
        ("return 3.5", "give a dictionary"),
        ("return {'return': 'high'}", "a name and one number"),
        ("return {'return': numpy.ones(2)}", "a name and one number"),
        ("yield {'steps': 5, 'a': 1}\nyield {'steps': 2, 'a': 1}", "give the total so far"),
    ],
)
def test_what_is_not_metrics_is_refused_with_the_remedy(spec_of, body, message):
    with pytest.raises(InputError, match=message):
        finish(first_run(spec_of(body)))


def test_a_function_with_the_wrong_arguments_is_refused_before_training(spec_of):
    with pytest.raises(InputError, match=r"must take two arguments, \(settings, seed\)"):
        Function().check(first_run(spec_of("pass", arguments="settings")).settings)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("agent.function=train.py:train", "write it as module:name"),
        ("agent.function=train", "write it as module:name"),
        ("agent.steps=5", 'from "train.steps"'),
    ],
)
def test_a_spec_that_misnames_its_function_is_refused(spec_of, assignment, message):
    with pytest.raises(InputError, match=message):
        load(spec_of("pass"), [assignment])


def test_a_preset_beside_a_function_is_refused(spec_of):
    with pytest.raises(InputError, match='either "preset" or "function"'):
        load(spec_of("pass", "preset: ppo"))


@pytest.mark.slow
def test_the_stable_baselines_example_runs(tmp_path):
    pytest.importorskip("stable_baselines3")
    folder = shutil.copytree(Path(__file__).parents[2] / "examples/stable_baselines", tmp_path / "example")
    spec = folder / "sweep.yaml"
    spec.write_text(spec.read_text().replace("agent.learning_rate", "agent.n_steps: 64, agent.learning_rate"))
    sweep = trained(spec, tmp_path / "runs", ["seeds=1", "train.steps=128"])
    assert all(8 <= sweep.scores(arm, "return", "clean")[0] <= 500 for arm in sweep.arms)
    assert len(sweep.arms) == 3


def results(sweep, seed=3):
    return sweep.metrics(sweep.arms[0], sweep.arms[0].runs[seed - 3]).get("clean")


def test_single_numbers_in_any_wrapping_are_metrics_and_the_rest_is_passed_over_once(spec_of, tmp_path):
    body = """import torch
for _ in range(3):
    yield {"return": numpy.ones(1), "eval": {"return": torch.tensor([[2.]])}, "phase": "a", "best": None}"""
    sweep = trained(spec_of(body), tmp_path / "runs")
    assert results(sweep) == {"return": 1, "eval/return": 2}
    notes = sweep.record(sweep.arms[0].runs[0]).notes
    assert [note.split('"')[1] for note in notes] == ["phase", "best"]


def test_a_module_that_parses_the_command_line_sees_none_of_ours(spec_of, tmp_path, monkeypatch):
    spec = spec_of("return {'return': parser.parse_args().gain + early.gain}")
    [module] = tmp_path.glob("*.py")
    parsing = (
        "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('--gain', default=2)\n"
    )
    module.write_text(f"{parsing}early = parser.parse_args()\n{module.read_text()}")
    monkeypatch.setattr("sys.argv", ["trustlab", "run", "own.yaml"])
    assert results(trained(spec, tmp_path / "runs")) == {"return": 4}


def test_exit_status_0_finishes_a_function_and_another_fails_it(spec_of, tmp_path):
    sweep = trained(spec_of("yield {'return': 5}\nraise SystemExit(seed - 3)"), tmp_path / "runs")
    assert results(sweep) == {"return": 5}
    assert sweep.record(sweep.arms[0].runs[1]).error.endswith("called sys.exit(1)\n")


def test_a_function_that_saves_in_its_folder_goes_on_from_there_with_one_point_a_step(spec_of, tmp_path):
    body = """import os, pathlib
saved = pathlib.Path(os.environ["TRUSTLAB_RUN_DIR"], "saved")
first = int(saved.read_text()) if saved.exists() else 0
for step in range(first + 100, 1001, 100):
    yield {"steps": step, "return": step, "from": first}
    if step == 300:
        saved.write_text("300")
    if step == 500 and not first:
        raise OSError("the power is out")"""
    spec = spec_of(body)
    assert trained(spec, tmp_path / "runs").counts["failed"] == 2
    sweep = trained(spec, tmp_path / "runs")
    curves = sweep.runs.curves(sweep.arms[0].runs[0].id)
    assert curves["return"] == [(step, step) for step in range(100, 1001, 100)]
    assert [value for _, value in curves["from"]] == [0] * 3 + [300] * 7


def test_the_spec_chooses_the_score_and_nothing_trains_again(spec_of, tmp_path):
    spec = spec_of("print('called')\nfor i, x in enumerate([1, 9, 6, 4, 2], 1): yield {'return': x, 'i': i}")
    trained(spec, tmp_path / "runs")
    for score, expected in (
        ("last", (2, 5)),
        ("best", (9, 2)),
        ("{last: 2}", (3, 4.5)),
        ("{share: 0.6}", (4, 4)),
        ("{min: return}", (1, 1)),
    ):
        sweep = trained(spec, tmp_path / "runs", [f"eval.score={score}"])
        assert tuple(results(sweep).values()) == expected, score
        assert sweep.runs.log(sweep.arms[0].runs[0].id).text == b"called\n"


def test_a_functions_own_keys_may_be_named_like_other_trainers(spec_of):
    [arm] = load(spec_of("pass", "command: go"), ["agent.algorithm=x", "agent.command=stop"]).arms
    assert arm.settings.agent.kind == "function"
    assert arm.settings.agent.keywords == {"command": "stop", "algorithm": "x"}


def test_what_it_returns_is_the_score_however_much_it_yielded(tmp_path):
    source = "def train(settings, seed):\n    yield from [{'return': 0, 'x': x} for x in range(200)]\n"
    (tmp_path / "long.py").write_text(source + "    return {'return': 7}")
    (tmp_path / "s.yaml").write_text("agent: {function: 'long:train'}\nseeds: 1")
    scores = trained(tmp_path / "s.yaml", tmp_path / "runs").results.set_index("metric").value
    assert scores["return"] == 7 and 188 < scores["x"] < 191
