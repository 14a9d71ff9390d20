"""Settings reach real parsers as they were written."""

import shlex
import sys

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.trainers.command.scripts import folder_of, received, swept, words, write
from trustlab.errors import InputError, Notice
from trustlab.plugin.defaults import Defaults
from trustlab.spec.load import load
from trustlab.store.files import Folder
from trustlab.sweep.planning.preflight import check_runnable, confirm
from trustlab.sweep.planning.prepare import prepare
from trustlab.trainers.command import probe
from trustlab.trainers.command.command_line import hydra_words

AWKWARD = """two words; $(touch pwned) `x` "it's" \\ {braces} --flag"""
REPORT = "\njson.dump(got, open('got.json', 'w')); print('return=1')"
needs_hydra = pytest.mark.skipif(sys.version_info >= (3, 14), reason="Hydra 1.3 itself doesn't start there")


def checked(spec):
    check_runnable(prepare(load(spec), Folder(spec.parent / "runs")))


def confirmed(path, assignments=()):
    """What follows the script on each arm's command line, once its parser has been asked."""
    spec = load(path, assignments)
    lines = confirm(spec, prepare(spec, Folder(path.parent / "runs")))
    return [shlex.split(line)[2:] for line in lines.values()]


def arrives(folder, source, agent, **keys):
    """What the script parsed, in a sweep that was confirmed first."""
    confirmed(write(folder, source, agent, **keys))
    return received(swept(folder, source, agent, **keys))


def argparse_with(*options, parse="parse_args()"):
    lines = [f"parser.add_argument({each})" for each in ('"--seed", type=int', *options)]
    start = "import argparse, json\nparser = argparse.ArgumentParser()"
    return "\n".join([start, *lines, f"got = vars(parser.{parse})"]) + REPORT


KNOWN_ONLY = argparse_with('"--lr", type=float', '"--lr-decay"', parse="parse_known_args()[0]")


def test_argparse_gets_every_kind_of_value_and_no_shell_sees_any(tmp_path):
    source = argparse_with(
        *('"--total-steps", type=int', '"--epochs", type=int', '"--note"', '"--shift", type=float'),
        *('"--hidden", type=int, nargs="+"', '"--layers", type=json.loads', '"--tag", action="append"'),
        *(
            '"--on", action="store_true"',
            '"--off", action="store_true"',
            '"--naive", type=bool, default=True',
        ),
        '"--anneal", action=argparse.BooleanOptionalAction, default=True',
        '"--parsed", type=lambda text: text.lower() == "true", default=True',
        '"--no-norm", dest="norm", action="store_false"',
        '"--no-clip", dest="clip", action="store_false"',
        '"--limit", type=lambda text: None if text == "none" else float(text), default=7',
        *(
            '"--unset", type=float',
            '"--widths", default="8,8"',
            '"-v", dest="loud", action="count", default=0',
        ),
    )
    given = {"total_steps": 5e2, "epochs": 1e1, "note": AWKWARD, "shift": -1e-7, "hidden": [64, 32]}
    given |= {"layers": [[1], 2], "tag": ["a", "-b"], "on": True, "clip": True, "limit": None, "unset": None}
    given |= dict.fromkeys(("off", "anneal", "naive", "parsed", "norm"), False) | {
        "widths": [4, 2],
        "loud": 2,
    }
    got = arrives(tmp_path, source, given, seeds=[7])
    assert got == given | {"seed": 7, "widths": "4,2"} and not list(tmp_path.rglob("pwned"))


IN_A_LOOP = """
import argparse, json
parser = argparse.ArgumentParser()
for name, default in dict(seed=1, norm=True, steps=1, target_kl=0.02, sizes=[1]).items():
    parser.add_argument(f"--{name}", type=json.loads if name != "steps" else int, default=default)
got = vars(parser.parse_args())"""

TYRO = """
import dataclasses, json, tyro
@dataclasses.dataclass
class Args:
    seed: int = 1
    norm: bool = True
    steps: int = 1
    target_kl: float | None = 0.02
    sizes: tuple[int, ...] = (1,)
    note: str = ""
got = dataclasses.asdict(tyro.cli(Args))"""

ABSL = """
import json, sys
from absl import flags
flags.DEFINE_integer("seed", 1, ""); flags.DEFINE_bool("norm", True, ""); flags.DEFINE_integer("steps", 1, "")
flags.DEFINE_list("sizes", ["1"], ""); flags.DEFINE_string("note", "", "")
flags.DEFINE_list("tags", [], ""); flags.DEFINE_multi_integer("depths", [1], "")
flags.FLAGS(sys.argv)
got = flags.FLAGS.flag_values_dict() | {"sizes": [*map(int, flags.FLAGS.sizes)]}"""

CLICK = """
import click, json
@click.group()
@click.option("--seed", type=int)
def outer(seed): got["seed"] = seed
@outer.command()
@click.option("--norm/--no-norm", default=True)
@click.option("--steps", type=int)
@click.option("--sizes", type=int, multiple=True)
@click.option("--note")
def train(**given): got.update(given)
got = {}; outer(standalone_mode=False)"""

TYPER = """
import json, typer
app, got = typer.Typer(), {}
@app.command()
def train(seed: int = 1, norm: bool = True, steps: int = 1, sizes: list[int] = [1], note: str = ""):
    got.update(locals())
app(standalone_mode=False)"""

FIRE = """
import fire, json
got = {}
def train(seed=1, norm=True, steps=1, target_kl=0.02, sizes=(1,), note="", label=""):
    got.update(locals())
fire.Fire({"train": train})"""

SACRED = """
import json, sys, types
from packaging.version import parse
# Sacred still imports this module, which setuptools has dropped.
class Packages(list): by_key = {}
sys.modules["pkg_resources"] = types.SimpleNamespace(
    working_set=Packages(), parse_version=parse, resource_filename=lambda *_: "/dev/null"
)
import sacred
experiment = sacred.Experiment("e", save_git_info=False)
experiment.add_config(norm=True, steps=1, target_kl=0.02, sizes=[1], note="")
@experiment.main
def train(_config): return json.loads(json.dumps(_config))
got = experiment.run_commandline().result"""

OMEGACONF = """
import json
from omegaconf import OmegaConf
got = OmegaConf.to_container(OmegaConf.from_cli())"""

COMMON = {"norm": False, "steps": 5e2, "sizes": [64, 32]}
NOTE, NULL = {"note": AWKWARD}, {"target_kl": None}


@pytest.mark.parametrize(
    ("source", "subcommand", "given"),
    [
        pytest.param(IN_A_LOOP, [], NULL, id="argparse"),
        pytest.param(TYRO, [], NOTE | NULL, id="tyro"),
        pytest.param(ABSL, [], NOTE | {"tags": ["a", "b"], "depths": [2, 3]}, id="absl"),
        pytest.param(CLICK, ["train"], NOTE, id="click"),
        pytest.param(TYPER, [], NOTE, id="typer"),
        pytest.param(FIRE, ["train"], NOTE | NULL | {"label": "1e3"}, id="fire"),
        pytest.param(OMEGACONF, [], NULL, id="omegaconf"),
        pytest.param(SACRED, [], NOTE | NULL, id="sacred", marks=pytest.mark.slow),
    ],
)
def test_false_null_lists_and_whole_numbers_arrive(tmp_path, source, subcommand, given):
    command = {"command": [sys.executable, "train.py", *subcommand]}
    got = arrives(tmp_path, source + REPORT, command | COMMON | given)
    assert got == COMMON | given | {"seed": 0} and type(got["steps"]) is int and got["norm"] is False


def test_tyro_gets_nested_keys(tmp_path):
    source = TYRO.replace(
        "got = dataclasses.asdict(tyro.cli(Args))",
        "@dataclasses.dataclass\nclass All:\n    opt: Args\n    seed: int = 1\n"
        "got = dataclasses.asdict(tyro.cli(All))",
    )
    assert (
        arrives(tmp_path, source + REPORT, {"opt": COMMON | NULL})["opt"].items() >= (COMMON | NULL).items()
    )


def test_ml_collections_gets_the_fields_of_its_config(tmp_path):
    (tmp_path / "config.py").write_text(
        "from ml_collections import ConfigDict\n"
        "def get_config(): return ConfigDict(dict(seed=1, norm=True, steps=1, sizes=(1,), opt=dict(lr=0.5)))"
    )
    source = """
import json, sys
from absl import flags
from ml_collections import config_flags
config_flags.DEFINE_config_file("config", "config.py")
flags.FLAGS(sys.argv)
got = flags.FLAGS.config.to_dict()"""
    given = COMMON | {"opt": {"lr": 1.0}}
    agent = {"config": given, "script": {"seed": "config.seed"}}
    assert arrives(tmp_path, source + REPORT, agent) == given | {"seed": 0}
    chosen = write(
        tmp_path, source, agent, grid={"agent.config": ["config.py"], "agent.config.norm": [False]}
    )
    assert confirmed(chosen) == [["--config=config.py", "--config.seed=0", "--config.norm=False"]]
    with pytest.raises(InputError, match=r"agent\.config\.nrom"):
        confirmed(write(tmp_path, source, agent | {"config": {"nrom": False}}))


def test_a_subcommand_gets_its_own_options_from_a_parser_in_another_module(tmp_path):
    (tmp_path / "src/pkg").mkdir(parents=True)
    (tmp_path / "src/pkg/options.py").write_text("""
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int); parser.add_argument("--no-cuda", dest="cuda", action="store_false")
fit = parser.add_subparsers().add_parser("fit")
fit.add_argument("--seed", type=int); fit.add_argument("--norm", type=bool, default=True)""")
    (tmp_path / "src/pkg/train.py").write_text(
        "import json\nfrom .options import parser\ngot = vars(parser.parse_args())" + REPORT
    )
    given = {"cuda": False, "norm": False}
    command = {"command": ["env", "PYTHONPATH=src", sys.executable, "-m", "pkg.train", "fit"]}
    assert arrives(tmp_path, "", command | given) == given | {"seed": 0}


HYDRA = """
import hydra, json, omegaconf
@hydra.main(config_path="conf", config_name="main", version_base=None)
def main(config):
    json.dump(omegaconf.OmegaConf.to_container(config), open("got.json", "w"))
    print("return=1")
main()
"""


@needs_hydra
def test_hydra_gets_a_group_beside_its_keys_and_refuses_a_key_that_it_lacks(tmp_path):
    (tmp_path / "conf/opt").mkdir(parents=True)
    (tmp_path / "conf/opt/adam.yaml").write_text("{name: adam, lr: 1, beta: 0.9}")
    (tmp_path / "conf/opt/sgd.yaml").write_text("{name: sgd, lr: 1, momentum: 0.5}")
    (tmp_path / "conf/main.yaml").write_text(
        "{defaults: [opt: adam, _self_], seed: 9, note: x, target_kl: 1, norm: true, steps: 1, sizes: []}"
    )
    given = COMMON | NOTE | NULL | {"sizes": [1, "2", "a,b"]}
    got = arrives(tmp_path, HYDRA, given | {"+extra": "true", "opt": "sgd"}, grid={"agent.opt.lr": [1e-5]})
    assert got == given | {"seed": 0, "extra": "true", "opt": {"name": "sgd", "lr": 1e-5, "momentum": 0.5}}
    assert type(got["steps"]) is int
    with pytest.raises(InputError, match=r'refuses "agent\.opt\.beta"'):
        confirmed(write(tmp_path, HYDRA, grid={"agent.opt": ["adam", "sgd"], "agent.opt.beta": [0.5]}))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text("ab1 '\"\\,[]{}=:.-e", max_size=8) | st.sampled_from(["null", "TRUE", "nan", "1e3"]))
def test_any_text_stays_that_text_to_hydra(text):
    [override] = OverridesParser.create().parse_overrides(hydra_words("key", text))
    assert override.value() == text


@pytest.mark.parametrize(
    ("source", "agent", "message"),
    [
        (argparse_with('"--norm", default=True'), {"norm": False}, "norm. can't be false.*makes 'False' of"),
        (
            argparse_with('"--norm", action="store_true", default=True'),
            {"norm": False},
            "norm. can't be false",
        ),
        (argparse_with('"--kl", type=float, default=0.02'), {"kl": None}, "kl. can't be null.*makes 0.02 of"),
        (argparse_with('"--n", type=int'), {"n": 0.5}, 'refuses "agent.n"'),
        (argparse_with('"--rate"'), {"rat": 1}, '"agent.rat".*no option.*did you mean "rate"'),
        (KNOWN_ONLY, {"lr_": 1}, '"agent.lr_".*no option'),
        (KNOWN_ONLY, {"norm": False}, '"agent.norm".*no option'),
        (KNOWN_ONLY, {"command": f"{sys.executable} train.py --rate {{lr}}", "lr": 1}, 'no option "--rate"'),
        (KNOWN_ONLY, {"script": {"seed": "rng"}}, 'no option "rng" for the seed'),
        (ABSL, {"note": None}, "note. can't be null"),
        (ABSL, {"nrom": False}, '"agent.nrom".*did you mean "norm"'),
        (TYRO, {"nrom": False}, '"agent.nrom".*did you mean "norm"'),
        (TYPER, {"nrom": 1}, '"agent.nrom".*did you mean "norm"'),
        (FIRE.replace('{"train": train}', "train"), {"nrom": 1}, '"agent.nrom".*did you mean "norm"'),
        ("import sys", {"norm": False}, '"agent.norm" is false.*agent.script.if_false'),
        ("import nothing_here", {"norm": False}, "(?s)before reading its flags.*nothing_here"),
    ],
    ids=range(16),
)
def test_a_setting_that_would_not_arrive_is_refused_by_its_key(tmp_path, source, agent, message):
    with pytest.raises(InputError, match=message):
        confirmed(write(tmp_path, source, agent))


def test_a_placeholder_for_false_is_respelled_too(tmp_path):
    source = argparse_with('"--norm", type=bool, default=True', '"-n", type=int')
    agent = {"command": [sys.executable, "train.py", "--norm={norm}", "-n", "{n}"], "norm": False, "n": 5e2}
    assert arrives(tmp_path, source, agent) == {"norm": False, "n": 500, "seed": 0}


def test_a_second_parser_may_take_what_the_first_left_and_a_script_may_read_a_key_itself(tmp_path):
    first = "import argparse, os\nargparse.ArgumentParser().parse_known_args()\nos.environ['TRUSTLAB_SEED']\n"
    agent = {"lr": 0.5, "own": 1, "script": {"unchecked": "own", "seed": "rng"}}
    assert arrives(tmp_path, first + KNOWN_ONLY, agent) == {"lr": 0.5, "lr_decay": None, "seed": None}


@pytest.mark.parametrize(
    "training",
    [
        "open(PATH, 'w')",
        "import subprocess; subprocess.run(['touch', PATH])",
        "import time; time.sleep(600); open(PATH, 'w')",
        pytest.param("while True: pass", marks=pytest.mark.slow),
    ],
)
def test_a_script_without_a_parser_is_stopped_before_it_trains(tmp_path, training):
    source = f"PATH = {str(tmp_path / 'trained')!r}\n{training}"
    spec = write(tmp_path, source, {"script": {"shared": "cache"}}, grid={"agent.lr": [1, 2]})
    assert confirmed(spec) == [["--lr=1", "--seed=0"], ["--lr=2", "--seed=0"]]
    assert {path.name for path in tmp_path.iterdir()} == {"train.py", "script.yaml"}


def test_one_start_confirms_every_arm_and_a_finished_sweep_starts_none(tmp_path, monkeypatch):
    starts, ask = [], probe._ask
    monkeypatch.setattr(probe, "_ask", lambda runs: starts.append(len(runs)) or ask(runs))
    source = argparse_with('"--norm", action=argparse.BooleanOptionalAction, default=True')
    spec = write(tmp_path, source, grid={"agent.norm": [True, False]})
    assert confirmed(spec) == [["--norm", "--seed=0"], ["--seed=0", "--no-norm"]] and starts == [2]
    swept(tmp_path, source, grid={"agent.norm": [True, False]})
    assert confirmed(spec) == [] and starts == [2]


def test_a_studys_choices_and_ranges_are_confirmed_before_it_draws_any(tmp_path):
    source = argparse_with('"--width", type=int', '"--act", choices=["relu", "tanh"]')
    for key, values in (("width", {"low": 8, "high": 64}), ("act", ["relu", "tanh", "gelu"])):
        with pytest.raises(InputError, match=f'refuses "agent.{key}"'):
            confirmed(write(tmp_path, source, search={f"agent.{key}": values}))


def test_a_shell_script_is_never_started_early_and_needs_false_and_null_spelled(tmp_path):
    (tmp_path / "run.sh").write_text(f'touch {tmp_path}/started; echo "$@" > got; echo return=1')
    agent = {"command": "env A=1 bash run.sh", "on": True, "off": False, "none": None}
    script = {"if_true": "--{key} 1", "if_false": "--{key} 0"}
    for said, key in (({}, "off"), (script, "none")):
        with pytest.raises(InputError, match=f'"agent.{key}" is'):
            confirmed(write(tmp_path, "", agent | {"script": said}))
    agent["script"] = script | {"if_null": ""}
    assert confirmed(write(tmp_path, "", agent)) and not (tmp_path / "started").exists()
    assert (folder_of(swept(tmp_path, "", agent)) / "got").read_text() == "--on 1 --off 0 --seed=0\n"


def test_a_parser_behind_a_shell_script_is_heard_when_the_run_goes(tmp_path):
    (tmp_path / "run.sh").write_text(f'{sys.executable} train.py "$@"')
    assert (
        received(swept(tmp_path, KNOWN_ONLY, {"command": "bash run.sh", "lr_decay": "a"}))["lr_decay"] == "a"
    )
    sweep = swept(tmp_path, KNOWN_ONLY, {"command": "bash run.sh", "rate": 1})
    assert '"agent.rate": the script' in sweep.record(sweep.arms[0].runs[0]).error


def test_a_wandb_files_false_arrives_where_wandbs_own_words_would_be_true(tmp_path):
    (tmp_path / "train.py").write_text(argparse_with('"--norm", type=bool'))
    (file := tmp_path / "sweep.yaml").write_text(
        "{program: train.py, method: grid, parameters: {norm: {values: [yes, no]}}}"
    )
    with pytest.warns(Notice):
        assert confirmed(file) == [["--norm=True"], ["--norm="]]


def test_a_sweep_of_format_1_goes_on_unless_its_stored_runs_had_another_value(tmp_path):
    def confirm_stored(source, agent):
        (spec := load(write(tmp_path, source, agent))).take_defaults(Defaults())
        return confirm(spec, prepare(spec, Folder(tmp_path / "runs")))

    assert confirm_stored("", {"norm": False}) and confirm_stored(TYRO, {"norm": False})
    with pytest.warns(Notice, match='no option "rate"'):
        assert confirm_stored(KNOWN_ONLY, {"rate": 1})
    with pytest.raises(InputError, match="stored runs had the script's default, True"):
        confirm_stored(ABSL, {"norm": False})


def test_a_json_file_holds_the_settings_and_then_no_flags_are_added(tmp_path):
    source = "import json, sys\n[path] = sys.argv[1:]\ngot = json.load(open(path))" + REPORT
    given = {"opt": {"lr": None}, "sizes": [1, 2], "length": "{steps}"}
    sweep = swept(
        tmp_path, source, given | {"command": [sys.executable, "train.py", "{json}"]}, train={"steps": 5}
    )
    assert received(sweep) == given | {"length": 5, "seed": 0}


def test_placeholders_go_anywhere_and_what_they_name_is_not_given_twice(tmp_path):
    command = "python train.py {algo} {flags} -n {steps} --env={env} --rng {seed} '{{literal}} x'"
    agent = {"command": command, "algo": "a2c", "out": "{run_dir}/{seed}-{other}", "opt": {"lr": 0.1}}
    assert words(write(tmp_path, "", agent, env="Pong-v5", train={"steps": 1e6}, seeds=[4])) == [
        *("a2c", "--out=$TRUSTLAB_RUN_DIR/4-{other}", "--opt.lr=0.1", "-n", "1000000", "--env=Pong-v5"),
        *("--rng", "4", "{literal} x"),
    ]


def test_the_seed_and_other_keys_can_go_by_other_names(tmp_path):
    script = {"seed": ["env.rng", "torch_seed"], "rename": {"mode": "preset"}}
    spec = write(tmp_path, "", {"script": script, "mode": "fast"})
    assert words(spec) == ["--preset=fast", "--env.rng=0", "--torch_seed=0"]
    assert words(spec, ["agent.script.seed=none"]) == ["--preset=fast"]


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ({"command": "python train.py | tee log"}, "no shell runs it"),
        ({"command": "CUDA=1 python train.py"}, "env CUDA=1"),
        ({"command": "python 'train.py"}, "No closing quotation"),
        ({"command": "pythn train.py"}, 'no program "pythn"'),
        ({"command": "python trian.py"}, '"trian.py" is neither beside the spec'),
        ({"command": "python train.py {sead}"}, 'did you mean "seed"'),
        ({"command": "python train.py {steps}"}, 'needs "train.steps"'),
        ({"seed": 3}, 'from "seeds"'),
        ({"script": {"pattern": "reward: (.*)"}}, "name each metric's group"),
        ({"script": {"files": ["nowhere"]}}, 'names "nowhere"'),
    ],
)
def test_a_command_that_cannot_work_is_refused_before_anything_runs(tmp_path, agent, message):
    with pytest.raises(InputError, match=message):
        checked(write(tmp_path, "", agent))


def test_an_environment_that_the_command_is_not_told_of_is_pointed_out(tmp_path):
    with pytest.warns(Notice, match=r"write \{env\}"):
        checked(write(tmp_path, env="CartPole-v1"))
