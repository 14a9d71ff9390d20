"""Stored sweeps whose numbers are generated rather than trained."""

import numpy as np

from trustlab.plugin.state import Snapshot
from trustlab.report.compare.ranking import compare
from trustlab.report.compare.scores import sweep_scores
from trustlab.report.sections import contents
from trustlab.report.view import SweepView
from trustlab.spec.load import load
from trustlab.store.files import Folder
from trustlab.store.run.records import Record
from trustlab.store.sweep import Sweep
from trustlab.sweep.planning.prepare import prepare

CARTPOLE = {"name": "made-up", "env": {"id": "CartPole-v1"}, "train": {"steps": 100_000}, "seeds": 5}
TRACEBACK = "Traceback (most recent call last):\n  File \udcff.py\nValueError: out of <b>range</b>"
RELIABILITIES = (0.05, 0.2, 0.5, 0.8, 0.95)
FAILED, DIVERGED, PENDING = "failed", "diverged", "pending"


def arms(*names):
    """Arms with runs of their own."""
    return {name: {"agent.lr": (index + 1) * 1e-4} for index, name in enumerate(names)}


def noisy(arm, run):
    """Returns that rise with the learning rate, and vary by seed."""
    noise = np.random.default_rng(int(run.id, 16)).normal()
    score = 300 + 100 * np.log(arm.settings.agent.lr / 1e-4) + 20 * noise
    return {"clean": {"return": score, "worst_return": score - 50}}


def advisor(arm, run):
    """A composite of r, plus a hundredth for each seed."""
    return {
        f"r={r}": {"step_accuracy": 0.8, "disagreement_accuracy": 0.6, "composite": r + run.seed / 100}
        for r in RELIABILITIES
    }


def rising(arm, run, metrics):
    """As many curves and points as PPO logs."""
    end = next(iter(next(iter(metrics.values())).values())) if isinstance(metrics, dict) else 0.0
    steps = np.linspace(0, arm.settings.train.steps, 51)[1:].astype(int)
    wobble = 1 + np.random.default_rng(int(run.id, 16)).normal(0, 0.03, 50)
    share = (1 - np.exp(-np.arange(1, 51) / 12)) * wobble
    dense = {
        "return": end * share,
        "train_return": 0.9 * end * share,
        "train_reward": share,
        "entropy": 1 - share / 2,
    }
    curves = {name: list(zip(steps, values, strict=True)) for name, values in dense.items()}
    return curves | dict.fromkeys(("policy_loss", "value_loss", "approx_kl"), curves["entropy"][::3])


def stored(workspace, spec=None, metrics=noisy, curves=rising, overrides=()):
    """`spec` is a bundled sweep's name, or keys over CARTPOLE. `metrics` may also give a run's fate."""
    source = spec if isinstance(spec, str) else CARTPOLE | (spec or {})
    sweep = prepare(load(source, ["update=torch", *overrides]), Folder(workspace))
    sweep.update()
    fill(sweep, metrics, curves)
    return Sweep.open(workspace, sweep.name)


def fill(sweep, metrics=noisy, curves=rising):
    for arm in sweep.arms:
        for run in arm.runs:
            found = metrics(arm, run)
            if found == PENDING:
                continue
            record = Record(run.seed, {}, 0.0, steps=arm.steps, cpu_seconds=1.5, diverged=found == DIVERGED)
            if found == FAILED:
                record.error = TRACEBACK
            elif found != DIVERGED:
                before = sweep.runs.record(run.id)
                record.tests = (before.tests if before else {}) | {arm.result_key: found}
            drawn = (
                curves(arm, run, found)
                if curves and (found not in (FAILED, DIVERGED) or curves != rising)
                else None
            )
            sweep.runs.save(run.id, record, Snapshot(arm.steps, {}, drawn or {}))
    sweep.forget()


def compared(sweep, metric=None):
    return compare(sweep_scores(sweep, metric))


def blocks(sweep):
    """A report's charts and tables, by kind and name, and its paragraphs."""
    found = [block for section in contents.sections(SweepView(sweep)) for block in section.blocks]
    named = {(type(b).__name__, b.name): b for b in found if hasattr(b, "name")}
    return named, [block for block in found if isinstance(block, str)]


def chart(sweep, name):
    return blocks(sweep)[0]["Chart", name]


def table(sweep, name):
    return blocks(sweep)[0]["Table", name]


def driven(workspace, spec, metrics=noisy):
    """A study or a sequential sweep, taken through its rounds as the driver would."""
    from trustlab.sweep.driver.loop import plan

    loaded = load(CARTPOLE | spec, ["update=torch"])
    sweep = prepare(loaded, Folder(workspace))
    for wanted in plan(loaded, sweep):
        sweep.update(arms=wanted)
        fill(sweep, metrics, curves=None)
    return Sweep.open(workspace, sweep.name)
