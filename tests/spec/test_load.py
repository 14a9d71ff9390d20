import codecs

import numpy as np
import pytest

from trustlab import InputError
from trustlab.spec.checks import preset_warnings
from trustlab.spec.load import bundled_sweeps, load, read
from trustlab.sweep.commands.status import bundled_descriptions

BONUS = """\
name: bonus
env: {id: trustlab/Advisor-v0}
agent: {preset: adaptive}
train: {steps: 400000}
seeds: 3
arms:
  plain: {agent.advisor_save_bonus: 0}
  shaped: {agent.advisor_save_bonus: 0.7}
grid:
  agent.lr: [1e-4, 3e-4]
"""


@pytest.fixture
def write(tmp_path):
    def write(text):
        (path := tmp_path / "bonus.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write


def ids(spec):
    return [run.id for arm in spec.arms for run in arm.runs]


def test_arms_are_crossed_with_the_grid(write):
    arms = load(write(BONUS)).arms
    assert [(arm.name, arm.settings.agent.advisor_save_bonus, arm.settings.agent.lr) for arm in arms] == [
        ("plain lr=0.0001", 0, 1e-4),
        ("plain lr=0.0003", 0, 3e-4),
        ("shaped lr=0.0001", 0.7, 1e-4),
        ("shaped lr=0.0003", 0.7, 3e-4),
    ]
    assert all(arm.seeds == (0, 1, 2) and arm.settings.agent.force_first_disagree for arm in arms)


def test_an_arms_own_grid_is_for_it_alone_and_replaces_the_specs_values(write):
    own = "{grid: {agent.trust.interval: [100, 200], agent.lr: [0.5]}, agent.preset: sd-ppo}"
    text = "env: CartPole-v1\ntrain: {steps: 5000}\ngrid: {agent.lr: [0.1, 0.2]}\narms:\n  ppo:\n  sd: " + own
    spec = load(write(text))
    assert [(arm.name, arm.setting("agent.trust.interval")) for arm in spec.arms] == [
        ("ppo lr=0.1", None),
        ("ppo lr=0.2", None),
        ("sd lr=0.5 trust.interval=100", 100),
        ("sd lr=0.5 trust.interval=200", 200),
    ]
    assert not preset_warnings(spec)
    assert load(write(text), ["arms.sd.grid.agent.lr=[0.4]"]).arms[-1].settings.agent.lr == 0.4


def test_the_least_spec_is_named_after_its_file_and_has_one_arm(write):
    spec = load(write("env: CartPole-v1\ntrain: {steps: 5000}"))
    assert (spec.name, [arm.name for arm in spec.arms]) == ("bonus", ["ppo"])


@pytest.mark.parametrize(
    "saved",
    [
        BONUS.replace("\n", "\r\n").encode(),
        codecs.BOM_UTF8 + BONUS.encode(),
        BONUS.encode("utf-16"),
        f"---\n# a note\n{BONUS}\n\n...\n".encode(),
        BONUS.replace("400000", "4e5").encode(),
        BONUS.replace("400000", "'400000'").replace("seeds: 3", "seeds: '3'\ndescription:").encode(),
        BONUS.replace("400000", "400_000").encode(),
        BONUS.replace("[1e-4, 3e-4]", "\n    - 0.0001\n    - 3.0E-4").encode(),
        BONUS.replace("{agent.advisor_save_bonus: 0}", "{agent: {advisor_save_bonus: 0.0}}").encode(),
        BONUS.replace("agent.lr:", "agent:\n    lr:").encode(),
        BONUS.replace("{preset: adaptive}", "adaptive").replace("seeds: 3", "seeds: [0, 1, 2]").encode(),
        BONUS.replace("train: {steps: 400000}", "train.steps: 400000").encode(),
    ],
)
def test_a_spec_as_people_save_it_gives_the_same_runs(write, saved):
    assert ids(load(write(saved))) == ids(load(write(BONUS)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "{agent.advisor_save_bonus: 0}",
            "{agent.save_bonus: 0}",
            'line 7: unknown key "agent.save_bonus"; did you mean "agent.advisor_save_bonus"?',
        ),
        ("seeds: 3", "seed: 3", 'line 5: unknown key "seed"; did you mean "seeds"?'),
        ("steps:", "stpes:", 'line 4: unknown key "train.stpes"; did you mean "train.steps"?'),
        ("agent.lr:", "lr:", 'line 10: unknown key "lr"; write "agent.lr"'),
        ("adaptive", "adaptve", 'line 3: unknown preset "adaptve"; did you mean "adaptive"?'),
        ("Advisor-v0", "Adviser-v0", 'line 2: unknown environment "trustlab/Adviser-v0"; did you mean'),
        ("{preset: adaptive}", "\n  lr: 1e-4\n  lr: 3e-4", 'line 5: "lr" is given twice'),
        ("preset: adaptive", "preset: adaptive, gamma: 1.5", 'line 3: "agent.gamma" can\'t be 1.5'),
        ("3e-4]", "fast]", 'line 10: "agent.lr" can\'t be "fast"'),
        ("3e-4]", "0.0001]", 'line 10: grid key "agent.lr" lists 0.0001 twice'),
        ("bonus: 0}", "bonus: 0, grid: [1]}", "line 7: a grid has a list of values"),
        ("bonus: 0}", "bonus: 0, grid: {agent.lr: [-1]}}", 'line 7: "agent.lr" can'),
        (
            "bonus: 0}",
            "bonus: 0, grid: {agent.advisor_save_bonus: [1]}}",
            'line 7: the arm "plain" both sets',
        ),
        ("bonus: 0}", "bonus: 0, grid: {env.id: [a, b]}}", "line 7: all arms meet the same tasks"),
        ("[1e-4, 3e-4]", "1e-4", 'line 10: grid key "agent.lr" needs a list'),
        ("3e-4]", ".nan]", 'line 10: "agent.lr" can\'t be NaN'),
        ("400000", "true", 'line 4: "train.steps" can\'t be true'),
        ("400000", "1.5", 'line 4: "train.steps" can\'t be 1.5'),
        ("400000", "400,000", 'line 4: unknown key "train.0" (a comma'),
        ("seeds: 3", "seeds: [1, 2, 1]", 'line 5: "seeds" can\'t be [1, 2, 1]: seed 1 is repeated'),
        ("seeds: 3", "seeds: 0", 'line 5: "seeds" can\'t be 0'),
        ("seeds: 3", "seeds: [-1]", 'line 5: "seeds[0]" can\'t be -1'),
        ("name: bonus", "name: ../bonus", 'line 1: "name" can\'t be'),
        ("name: bonus", "name: mlflow.db", 'line 1: "name" can\'t be'),
        ("Advisor-v0}", "Advisor-v0, mask: [tones]}", 'line 2: "env.mask'),
        ("  plain", "\tplain", "line 7: not valid YAML"),
        ("preset: adaptive", "preset:adaptive", "(put a space after the colon)"),
        ("  plain", "\xa0\xa0plain", "no-break space"),
        ("train: {steps: 400000}\n", "", '"train.steps" is missing'),
        ("trustlab/Advisor-v0", "CartPole-v1", "can only shape trustlab/Advisor-v0"),
        ("grid:", "search: {agent.gamma: {low: 0.5, high: 2}}\nx:", "unknown key"),
    ],
)
def test_a_mistake_is_named_with_its_line(write, old, new, message):
    with pytest.raises(InputError) as refusal:
        load(write(BONUS.replace(old, new)))
    assert str(refusal.value).startswith("bonus.yaml") and message in str(refusal.value)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(
    f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lines of `key: value`"),
        ("- a\n- b", "lines of `key: value`"),
        ("name: caf\xe9".encode("latin-1"), "save it as UTF-8"),
        (BONUS + "#" * 300_000, "at most 256,000 bytes"),
        ("a: " + "[" * 5000, "nested over 30 deep"),
        (LAUGHS, "aliases expand"),
        ("a: &a [*a]", "aliases expand"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (BONUS.replace("seeds: 3", "seeds: 1e12"), "1,000,000"),
        (BONUS + "".join(f"  agent.k{i}: [1, 2, 3, 4]\n" for i in range(20)), "too many"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_what_is_no_spec_or_past_a_limit_is_refused(write, text, message):
    with pytest.raises(InputError, match=message):
        load(write(text))


def test_set_takes_numbers_as_people_type_them(write):
    spec = load(
        write(BONUS), ["train.steps=1e6", "agent.critic_lr = 3e-4", "eval.episodes=1_000", "seeds=[7]"]
    )
    arm = spec.arms[0]
    assert (arm.steps, arm.settings.agent.critic_lr, arm.evaluation.episodes, arm.seeds) == (
        10**6,
        3e-4,
        1000,
        (7,),
    )


def test_set_of_a_grid_key_fixes_it(write):
    arms = load(write(BONUS), ["agent.lr=0.01"]).arms
    assert [(arm.name, arm.settings.agent.lr) for arm in arms] == [("plain", 0.01), ("shaped", 0.01)]


def test_set_reaches_into_the_grid_and_the_arms(write):
    arms = load(write(BONUS), ["grid.agent.lr=[0.5]", "arms.plain.agent.gamma=0.1"]).arms
    assert [(arm.settings.agent.lr, arm.settings.agent.gamma) for arm in arms] == [(0.5, 0.1), (0.5, 0.95)]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("agent.advisor_save_bonus=1", "every arm sets this itself"),
        ("agent.gama=1", '--set agent.gama: unknown key "agent.gama"; did you mean "agent.gamma"'),
        ("seeds", "write KEY=VALUE"),
        ("seeds=[1", "not valid YAML"),
    ],
)
def test_a_set_that_would_do_nothing_is_refused(write, written, message):
    with pytest.raises(InputError, match=message):
        load(write(BONUS), [written])


def test_set_for_the_learning_arms_leaves_fixed_policies_alone():
    changed = {arm.name: arm for arm in load("table2", ["agent.lr=0.01"]).arms}
    assert changed["heuristic"].settings.agent.lr == 0.01
    assert changed["random"].runs == load("table2").arms[-1].runs


def test_a_name_alone_and_a_key_beneath_it_make_one_setting():
    spec = {"name": "c", "env": {"id": "HalfCheetah-v4", "corruption": "biased"}, "train": {"steps": 9}}
    [arm] = load(spec, ["env.corruption.rate=0.7"]).arms
    assert (arm.settings.env.corruption.name, arm.settings.env.corruption.rate) == ("biased", 0.7)


def test_a_list_of_environments_makes_tasks():
    spec = {"name": "t", "env": ["CartPole-v1", {"id": "Acrobot-v1"}], "train": {"steps": 9}}
    arms = load(spec | {"grid": {"agent.lr": [0.1, 0.2]}}, ["env.max_episode_steps=50"]).arms
    assert [(arm.task, arm.method) for arm in arms] == [
        (task, f"lr={lr}") for task in ("CartPole-v1", "Acrobot-v1") for lr in (0.1, 0.2)
    ]
    assert all(arm.settings.env.keywords == {"max_episode_steps": 50} for arm in arms)


def test_a_mapping_may_hold_numpy_values_and_ranges():
    spec = {"name": "n", "env": "CartPole-v1", "train": {"steps": np.int64(9)}, "seeds": range(4, 6)}
    arms = load(spec | {"grid": {"agent.lr": np.array([0.1, 0.2])}}).arms
    assert [(arm.name, arm.seeds) for arm in arms] == [("lr=0.1", (4, 5)), ("lr=0.2", (4, 5))]


def test_long_values_are_kept_whole_under_short_distinct_names():
    notes = ["x" * 10_000 + end for end in "ab"]
    arms = load({"name": "n", "env": "CartPole-v1", "train": {"steps": 9}, "grid": {"env.note": notes}}).arms
    assert [arm.settings.env.keywords["note"] for arm in arms] == notes
    assert len({arm.name for arm in arms}) == 2 and max(len(arm.name) for arm in arms) < 80


def test_a_searched_range_is_checked_before_any_point_is_drawn(write):
    study = BONUS[: BONUS.index("arms")] + "search:\n  agent.gamma: {low: 0.5, high: 2}\n"
    with pytest.raises(InputError, match=r'line 7: "agent\.gamma" can.t be 2'):
        load(write(study))


def test_a_database_password_is_not_in_what_is_stored(write):
    study = (
        BONUS[: BONUS.index("arms")] + "search: {agent.lr: [0.1, 0.2], storage: 'postgresql://u:hush@h/d'}"
    )
    assert "hush" not in str(load(write(study)).written)


def test_an_unknown_name_suggests_a_bundled_sweep():
    with pytest.raises(InputError, match='did you mean "table2"'):
        load("tabel2")


@pytest.mark.parametrize("name", bundled_sweeps())
def test_every_bundled_sweep_loads_under_its_own_name(name):
    assert load(name).name == name


def test_every_bundled_sweep_says_what_it_is_for():
    assert bundled_descriptions() == {
        name: read(path).value["description"] for name, path in bundled_sweeps().items()
    }
