"""W&B sweep files are taken as they are."""

import json
import math

import numpy as np
import pytest
import yaml

from tests.trainers.command.scripts import words
from trustlab.errors import InputError, Notice
from trustlab.spec.load import load
from trustlab.spec.starter import write_starter
from trustlab.sweep.study.sampling import Space

pytestmark = pytest.mark.filterwarnings("ignore::trustlab.errors.Notice")

SEARCH = {"program": "train.py", "method": "bayes", "metric": {"name": "loss"}}


@pytest.fixture
def file(tmp_path):
    def write(parameters=None, **keys):
        (tmp_path / "tuned.yml").write_text(
            json.dumps(SEARCH | {"parameters": parameters or {"x": {"min": 0, "max": 1.0}}} | keys)
        )
        return tmp_path / "tuned.yml"

    return write


def test_a_grid_becomes_arms_and_its_seed_becomes_our_seeds(file):
    parameters = {"lr": {"values": [0.1, 0.2]}, "depth": {"min": 1, "max": 3}, "seed": {"values": [4, 2]}}
    with pytest.warns(Notice, match='(?s)"seed" is not optimised.*no use for project'):
        spec = load(file(parameters | {"env": {"value": "Pong"}}, method="grid", project="p"))
    assert (spec.name, len(spec.arms), spec.arms[0].seeds, spec.outline.search) == ("tuned", 6, (4, 2), None)
    assert (spec.outline.metric, spec.outline.direction) == ("loss", "minimize")
    assert words(file()) == ["--x=0.5"] and words(file(parameters, method="grid")) == [
        "--lr=0.1",
        "--depth=1",
        "--seed=4",
    ]


def test_a_seed_is_never_a_setting_to_optimise(file):
    parameters = {"run": {"parameters": {"seed": {"min": 7, "max": 10**6}, "x": {"values": [1, 2]}}}}
    spec = load(file(parameters, run_cap=2, name="mine"))
    assert (spec.name, list(spec.outline.search.ranges), spec.outline.seeds) == (
        "mine",
        ["agent.run.x"],
        tuple(range(7, 17)),
    )
    assert words(file(parameters, method="grid", command=["python", "train.py", "${args_json}"])) == [
        '{"run": {"x": 1, "seed": 7}}'
    ]


@pytest.mark.parametrize(
    ("macro", "expected"),
    [
        ("args", ["--a_b=1 2", "--on=True", "--off=False", "--o.lr=None", "--preset=[1]"]),
        ("args_no_boolean_flags", ["--a_b=1 2", "--on", "--o.lr=None", "--preset=[1]"]),
        ("args_no_hyphens", ["a_b=1 2", "on=True", "off=False", "o.lr=None", "preset=[1]"]),
        (
            "args_no_equals",
            ["--a_b", "1 2", "--on", "True", "--off", "False", "--o.lr", "None", "--preset", "[1]"],
        ),
        ("args_append_hydra", ["+a_b=1 2", "+on=True", "+off=False", "+o.lr=None", "+preset=[1]"]),
        ("args_override_hydra", ["++a_b=1 2", "++on=True", "++off=False", "++o.lr=None", "++preset=[1]"]),
        ("args_json", ['{"a_b": "1 2", "on": true, "off": false, "o.lr": null, "preset": [1]}']),
        ("args_json_file", ["$TRUSTLAB_RUN_DIR/settings.json"]),
    ],
)
def test_macros_write_what_wandb_would(file, monkeypatch, macro, expected):
    monkeypatch.setenv("TASK", "{a} b")
    given = {"a_b": "1 2", "on": True, "off": False, "o.lr": None, "preset": [1]}
    command = ["${env}", "${interpreter}", "${program}", f"${{{macro}}}", "${envvar:TASK}-x", 5]
    assert words(file({k: {"value": v} for k, v in given.items()}, command=command)) == [
        *expected,
        "{a} b-x",
        "5",
    ]


@pytest.mark.parametrize(
    ("parameter", "quartiles"),
    [
        ({"min": 0, "max": 4.0}, (1, 2, 3)),
        ({"distribution": "q_uniform", "min": 0, "max": 100, "q": 8}, (24, 48, 72)),
        ({"distribution": "log_uniform", "min": 0, "max": 4}, (math.e, math.e**2, math.e**3)),
        ({"distribution": "log_uniform_values", "min": 1e-5, "max": 1e-1}, (1e-4, 1e-3, 1e-2)),
        ({"distribution": "q_log_uniform", "min": 0, "max": 4}, (3, 7, 20)),
        ({"distribution": "q_log_uniform_values", "min": 16, "max": 256, "q": 16}, (32, 64, 128)),
        ({"distribution": "inv_log_uniform", "min": 0, "max": 4}, (math.e**-3, math.e**-2, 1 / math.e)),
        ({"distribution": "inv_log_uniform_values", "min": 1, "max": 1e4}, (10, 100, 1000)),
        ({"distribution": "normal", "mu": 10, "sigma": 2}, (8.651, 10, 11.349)),
        ({"distribution": "q_normal", "mu": 10, "sigma": 3}, (8, 10, 12)),
        ({"distribution": "log_normal"}, (0.5094, 1, 1.963)),
        ({"distribution": "q_log_normal", "mu": 3, "q": 10}, (10, 20, 40)),
        ({"distribution": "beta", "a": 2, "b": 1}, (0.5, 0.7071, 0.866)),
        ({"distribution": "q_beta", "a": 2, "b": 1, "q": 0.1}, (0.5, 0.7, 0.9)),
        ({"values": [1, 2, 3], "probabilities": [0.1, 0.6, 0.3]}, (2, 2, 3)),
    ],
)
def test_each_distribution_has_its_quartiles(file, parameter, quartiles):
    space = Space(load(file({"x": parameter})).outline.search, sampling=True)
    [(key, even)] = space.distributions.items()
    shares = (0.25, 0.5, 0.75)
    params = [
        even.low * (even.high / even.low) ** q if even.log else even.low + q * (even.high - even.low)
        for q in shares
    ]
    drawn = [space.settings({key: param}) for param in params]
    assert [settings[key] for settings in drawn] == pytest.approx(quartiles, rel=2e-3)
    assert all(space.settings(space.trial(settings, value=0).params) == settings for settings in drawn)
    assert isinstance(drawn[0][key], int) == (
        (parameter.get("q", 1) >= 1 and "q_" in str(parameter)) or "values" in parameter
    )


@pytest.mark.parametrize(
    ("keys", "brackets"),
    [
        ({"max_iter": 27, "s": 3}, [1, 3, 9]),
        ({"min_iter": 3, "eta": 2}, [3, 6, 12, 24]),
        ({"min_iter": 2, "max_iter": 7}, [2, 6]),
        ({"min_iter": 2, "max_iter": 27, "s": 2}, [3, 9]),
        ({"min_iter": 1, "s": 2}, [1, 3, 9, 27]),
    ],
)
def test_hyperbands_brackets_are_the_rungs(file, keys, brackets):
    spec = load(file(early_terminate={"type": "hyperband", **keys}))
    pruning = spec.outline.search.pruning
    assert [math.ceil(share * spec.arms[0].steps) for share in pruning.rungs] == brackets
    assert pruning.keep == 1 / keys.get("eta", 3)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"controller": {"type": "local"}}, '"controller" can.t be honoured'),
        ({"metric": {"name": "loss", "target": 0}}, '"metric.target" can.t be honoured'),
        ({"metric": None}, 'needs a "metric"'),
        ({"method": "bayesian"}, 'did you mean "bayes"'),
        ({"method": "grid"}, 'plain "values" for "x"'),
        ({"program": None}, '"program" is missing'),
        ({"command": ["python", "${arguments}"]}, "is unknown"),
        ({"command": ["python", "${envvar:NOT_SET_ANYWHERE}"]}, "needs the variable NOT_SET_ANYWHERE"),
        ({"early_terminate": {"type": "hyperband", "max_iter": 9}}, '"max_iter" and "s"'),
        ({"parameters": {"x": {"distribution": "gamma"}}}, "unknown distribution"),
        ({"parameters": {"x": {"min": 2, "max": 1.0}}}, "must be less than"),
        ({"parameters": {"x": {"min": 0, "max": 1, "q": 2}}}, '"x.q" can.t be honoured'),
        ({"parameters": {"x": 3}}, "write .x. as"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(file, keys, message):
    with pytest.raises(InputError, match=f"^tuned.yml.*{message}"):
        load(file(**keys))


def test_values_are_those_that_wandbs_yaml_reader_gives(tmp_path):
    values = "[yes, No, ON, off, y, n, 'no', !!str on, &a on, *a, 010, 09, 1:30, 1_000, 0.5, ~]"
    (file := tmp_path / "sweep.yaml").write_text(
        f"program: train.py\nmethod: grid\nparameters:\n  x: {{value: {values}}}\n  lr: {{value: 1e-4}}\n"
    )
    given = load(file).arms[0].settings.agent.keywords
    assert repr(given["x"]) == repr(yaml.safe_load(values)) and given["lr"] == 0.0001


@pytest.mark.parametrize(
    ("bounds", "values"), [((1, 8, 2), [1, 3, 5, 7]), ((0, 1, 0.25), [0, 0.25, 0.5, 0.75])]
)
def test_a_grid_counts_q_uniform_from_its_min_and_stops_before_its_max(file, bounds, values):
    x = dict(zip(("min", "max", "q"), bounds, strict=True), distribution="q_uniform")
    assert [arm.settings.agent.keywords["x"] for arm in load(file({"x": x}, method="grid")).arms] == values


def test_bayes_scores_a_run_by_its_best_value(file):
    curves = {"loss": [[1, 5.0], [2, 1.0], [3, 3.0]]}
    assert load(file()).arms[0].evaluation.score.values(curves, "loss") == [1.0]
    highest = load(file(metric={"name": "loss", "goal": "maximize"})).arms[0].evaluation.score
    assert highest.values(curves, "loss") == [5.0]
    assert load(file(method="random")).arms[0].evaluation.score is None


def test_a_random_sweep_needs_no_metric_and_a_higher_cap_adds_to_its_settings(file):
    parameters = {
        "lr": {"distribution": "log_uniform_values", "min": 1e-5, "max": 1e-1},
        "shift": {"distribution": "normal", "mu": 10, "sigma": 2},
    }

    def drawn(cap, *assignments):
        spec = load(file(parameters, method="random", metric=None, run_cap=cap), assignments)
        return spec, [[arm.settings.agent.keywords[key] for key in parameters] for arm in spec.arms]

    (spec, few), (_, many) = drawn(3, "metric=loss"), drawn(200)
    assert few == many[:3] and len(many) == 200 and not spec.higher_is_better(spec.metric)
    rates, shifts = np.transpose(many)
    assert np.quantile(np.log10(rates), [0.25, 0.75]) == pytest.approx([-4, -2], abs=0.35)
    assert (shifts.mean(), shifts.std()) == pytest.approx((10, 2), abs=0.4)


def test_init_converts_it_to_a_spec_of_the_same_sweep(file, tmp_path):
    source = file(
        {"a.b": {"distribution": "log_normal"}, "seed": {"values": [1, 2]}},
        early_terminate={"type": "hyperband", "min_iter": 1},
    )
    write_starter(tmp_path / "new.yaml", str(source))
    new, old = load(tmp_path / "new.yaml"), load(source)
    assert (new.name, new.arms, new.outline.search) == ("new", old.arms, old.outline.search)
    assert '# "seed" is not optimised' in (tmp_path / "new.yaml").read_text()
