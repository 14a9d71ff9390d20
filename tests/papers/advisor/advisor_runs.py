"""Runs and scripted play for the advisor task's tests."""

import numpy as np

from trustlab.papers.advisor.agents import ShapedPPOSettings
from trustlab.papers.advisor.settings import PRESETS, AdvisorSettings, ReferenceSettings
from trustlab.papers.advisor.task.batched import AdvisorBatch
from trustlab.plugin.run import Run, RunSettings, Train
from trustlab.plugin.task import Step


def make_run(seed=0, agent=None, steps=400_000, **env):
    """`agent` is a reference preset's name, or PPO's keys."""
    agent = (
        ReferenceSettings(**PRESETS[agent]) if isinstance(agent, str) else ShapedPPOSettings(**agent or {})
    )
    return Run(RunSettings(env=AdvisorSettings(**env), agent=agent, train=Train(steps=steps)), seed)


def coin_tosses(calls, copies):
    return np.random.default_rng(0).integers(2, size=(calls, copies))


def play_batch(batch, actions):
    """Every run takes the same `actions [calls, copies]`. Gives a Step of `[calls, runs, copies, ...]`."""
    runs = len(batch.observe())
    steps = [[array.copy() for array in batch.step(np.tile(row, (runs, 1)))] for row in actions]
    return Step(*map(np.stack, zip(*steps, strict=True)))


def play_runs(runs, actions):
    return play_batch(AdvisorBatch(runs, actions.shape[1]), actions)


def mean_over_conditions(metrics, name):
    return np.mean([values[name] for values in metrics.values()])
