"""Settings reach real parsers as they were written."""

import sys

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.trainers.command.scripts import received, swept, words, write
from trustlab.errors import InputError, Notice
from trustlab.spec.load import load
from trustlab.trainers.command import Command, flags

AWKWARD = """two words; $(touch pwned) `x` "it's" \\ {braces} --flag"""
REPORT = "\njson.dump(got, open('got.json', 'w')); print('return=1')"

ARGPARSE = """
import argparse, json
parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int)
parser.add_argument("--total-steps", type=int)
parser.add_argument("--note")
parser.add_argument("--shift", type=float)
parser.add_argument("--limit", type=float, default=7)
parser.add_argument("--hidden", type=int, nargs="+")
parser.add_argument("--layers", type=json.loads)
parser.add_argument("--tag", action="append")
parser.add_argument("--on", action="store_true")
parser.add_argument("--off", action="store_true")
parser.add_argument("--anneal", action=argparse.BooleanOptionalAction, default=True)
parser.add_argument("--naive", type=bool, default=True)
parser.add_argument("--parsed", type=lambda text: text.lower() == "true", default=True)
parser.add_argument("--no-cuda", dest="cuda", action="store_false")
got = vars(parser.parse_args())"""


def test_argparse_gets_every_kind_of_value_and_no_shell_sees_any(tmp_path):
    given = {"total_steps": 1e5, "note": AWKWARD, "shift": -1e-7, "hidden": [64, 32], "layers": [[1], 2]}
    given |= {"tag": ["a", "-b"], "on": True} | dict.fromkeys(
        ("off", "anneal", "naive", "parsed", "cuda"), False
    )
    sweep = swept(tmp_path, ARGPARSE + REPORT, given | {"limit": None}, seeds=[7])
    assert received(sweep) == given | {"limit": 7, "seed": 7} and not list(tmp_path.rglob("pwned"))


TYRO = """
import dataclasses, json, tyro
@dataclasses.dataclass
class Optimiser:
    lr: float = 1
    decay: bool = True
@dataclasses.dataclass
class Args:
    opt: Optimiser
    seed: int = 1
    note: str = ""
    anneal_lr: bool = True
    track: bool = False
    target_kl: float | None = 0.1
    hidden: tuple[int, ...] = ()
got = dataclasses.asdict(tyro.cli(Args))"""


def test_tyro_gets_negated_switches_none_and_nested_keys(tmp_path):
    given = {"opt": {"lr": 0.5, "decay": False}, "note": AWKWARD, "anneal_lr": False, "track": True}
    given |= {"target_kl": None, "hidden": [8, 4]}
    assert received(swept(tmp_path, TYRO + REPORT, given)) == given | {"seed": 0}


HYDRA = """
import hydra, json, omegaconf
@hydra.main(config_path="conf", config_name="main", version_base=None)
def main(config):
    json.dump(omegaconf.OmegaConf.to_container(config), open("got.json", "w"))
    print("return=1")
main()
"""


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="Hydra 1.3 itself doesn't start there")
def test_hydra_gets_overrides_and_editing_its_config_makes_new_runs(tmp_path):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/main.yaml").write_text(
        "seed: 9\nnote: x\ncap: 1\nopt: {lr: 1, decay: true, sizes: []}\n"
    )
    given = {"note": AWKWARD, "cap": None, "opt": {"lr": 1e-5, "decay": False, "sizes": [1, "2", "a,b"]}}
    sweep = swept(tmp_path, HYDRA, given | {"+extra": "true"})
    assert received(sweep) == given | {"seed": 0, "extra": "true"}
    (tmp_path / "conf/main.yaml").write_text("seed: 10\n")
    assert load(tmp_path / "script.yaml").arms[0].runs[0].id != sweep.arms[0].runs[0].id


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text("ab1 '\"\\,[]{}=:.-e", max_size=8) | st.sampled_from(["null", "TRUE", "nan", "1e3"]))
def test_any_text_stays_that_text_to_hydra(text):
    [override] = OverridesParser.create().parse_overrides(flags.hydra("key", text))
    assert override.value() == text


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
        Command().check(load(write(tmp_path, "", agent)).arms[0].settings)


def test_an_environment_that_the_command_is_not_told_of_is_pointed_out(tmp_path):
    with pytest.warns(Notice, match=r"write \{env\}"):
        Command().check(load(write(tmp_path, env="CartPole-v1")).arms[0].settings)
