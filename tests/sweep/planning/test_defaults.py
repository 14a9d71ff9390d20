"""A sweep keeps the defaults that it was started with, whatever later releases do."""

import warnings
from typing import Annotated, Literal

import pytest

from tests.sweeps import stored, trained
from trustlab.errors import Notice
from trustlab.plugin import (
    AgentSettings,
    Formerly,
    Plugin,
    Settings,
    Snapshot,
    Trainer,
    Training,
    installed,
    registry,
)
from trustlab.store.sweep import Sweep
from trustlab.sweep.planning.jobs import missing

SPEC = {"name": "s", "agent": {"preset": "sum"}, "seeds": 2}


class Done(Training):
    def advance(self, until):
        self.steps = until

    def snapshot(self, index):
        return Snapshot(self.steps, {})


@pytest.fixture
def release(monkeypatch):
    """Installs a trainer whose score is the sum of its settings."""

    def install(a=1, inner=10, preset=100, newer=False):
        class Inner(Settings):
            b: int = inner

        class Sum(AgentSettings):
            kind: Literal["sum"] = "sum"
            first: int = a
            part: Inner = Inner()
            c: int = 0
            if newer:
                d: Annotated[int, Formerly(0)] = 1000

        class Adder(Trainer):
            settings, needs_task = Sum, False

            def start(self, runs, snapshots, engine):
                return Done()

            def evaluate(self, run, snapshot, evaluation):
                agent = run.settings.agent
                return {"clean": {"return": agent.first + agent.part.b + agent.c + getattr(agent, "d", 0)}}

        plugin = Plugin(trainers=[Adder()], presets={"sum": {"kind": "sum", "c": preset}})
        others = registry.Registry({"sum": plugin})
        for name in ("trainers", "agents", "_presets"):
            monkeypatch.setattr(installed(), name, getattr(installed(), name) | getattr(others, name))

    return install


def scores(sweep):
    return list(sweep.scores(sweep.arms[0]).values())


@pytest.mark.parametrize(
    ("change", "said", "score"),
    [
        ({"a": 2}, r"agent.first is 1 \(now 2\)", 112),
        ({"inner": 20}, r"agent.part.b is 10 \(now 20\)", 121),
        ({"preset": 200}, r"agent.c is 100 \(now 200\)", 211),
        ({"newer": True}, r"agent.d is 0 \(now 1000\)", 1111),
    ],
)
def test_a_stored_sweep_goes_on_as_it_began_and_a_new_one_gets_the_new_default(
    release, tmp_path, change, said, score
):
    release()
    ids = [run.id for run in trained(SPEC, tmp_path).arms[0].runs]
    release(**change)
    assert scores(Sweep.open(tmp_path, "s")) == [111, 111]
    with pytest.warns(Notice, match=said):
        assert [job.run.seed for job in missing(stored(SPEC | {"seeds": 3}, tmp_path))] == [2]
    with warnings.catch_warnings():
        warnings.simplefilter("error", Notice)
        assert scores(trained(SPEC | {"seeds": 3}, tmp_path)) == [111, 111, 111]
    new = trained(SPEC | {"name": "new"}, tmp_path)
    assert scores(new) == [score, score]
    assert not {run.id for run in new.arms[0].runs} & {*ids}


def test_writing_out_a_default_changes_no_id(release, tmp_path):
    release()
    trained(SPEC, tmp_path)
    assert not missing(stored(SPEC | {"agent": {"preset": "sum", "first": 1, "part": {"b": 10}}}, tmp_path))
