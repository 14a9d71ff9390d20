"""Joins each run's reviewer to its replay. A review has the new samples, and stored ones in turn."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np
import torch

from trustlab.packed.network import tensors_of
from trustlab.packed.review import Experience, Needs, Replayed, ReviewedSettings, Reviewer, Verdict
from trustlab.plugin import State
from trustlab.trainers.offpolicy.learner import PackLearner
from trustlab.trainers.offpolicy.policy import Greedy
from trustlab.trainers.offpolicy.runner import ReplayRunner

if TYPE_CHECKING:
    from trustlab.trainers.offpolicy.config import PackOffPolicyConfig


@dataclass
class _Reviewed:
    reviewer: Reviewer
    needs: Needs
    progress: dict[str, int] = field(default_factory=lambda: {"new": 0, "turn": 0, "samples": 0})
    """The first step of a copy that is unjudged, the next whose turn it is, and all samples reviewed."""


class ReplayReviews:
    def __init__(self, pack: "PackOffPolicyConfig", runner: ReplayRunner, learner: PackLearner) -> None:
        self._pack, self._runner, self._learner = pack, runner, learner
        self._name, self._actor = next(iter(learner.networks.items()))
        self._runs: dict[int, _Reviewed] = {}
        self._modules: dict[int, Greedy] = {}
        spaces = runner.spaces.observation_space, runner.spaces.action_space
        for index, run in enumerate(pack.given_runs):
            agent = cast(ReviewedSettings, run.settings.agent)
            if needs := agent.reviewer_needs():
                reviewer = agent.reviewer(run, *spaces, partial(self._distributions, index))
                self._runs[index] = _Reviewed(cast(Reviewer, reviewer), needs)
        self._each_minibatch = [run for run, each in self._runs.items() if each.needs.minibatches]

    def review(self) -> Iterator[tuple[int, Verdict]]:
        """Judges the runs that have just passed a multiple of their interval."""
        steps, batch = self._learner.steps, self._pack.batch
        for run, reviewed in self._runs.items():
            if steps % reviewed.needs.every < batch:
                if self._learner.updates and not reviewed.needs.minibatches:
                    self._watch(run)
                yield run, self._review(run, reviewed)

    def watch_minibatch(self) -> None:
        for run in self._each_minibatch:
            self._watch(run)

    def _watch(self, run: int) -> None:
        if run in self._runs and self._runs[run].needs.actors:
            self._runs[run].reviewer.watch(self._actor.flat[run].cpu().numpy())

    def _review(self, run: int, reviewed: _Reviewed) -> Verdict:
        replay, progress, copies = self._runner.replay, reviewed.progress, self._pack.shared.num_envs
        new = np.arange(max(progress["new"], replay.oldest), replay.steps)
        stored = new[0] - replay.oldest
        again = min(stored, max(0, reviewed.needs.samples // copies - len(new)))
        turns = replay.oldest + (max(0, progress["turn"] - replay.oldest) + np.arange(again + 1)) % max(
            1, stored
        )
        steps = np.concatenate([np.sort(turns[:-1]), new])

        observations, successors, actions, rewards, corrupted = replay.at(run, steps)
        spaces = self._runner.spaces
        taken = actions[:, 0].astype(np.int64) if spaces.discrete else self._runner.for_environment(actions)
        features = spaces.split(observations)[0], spaces.split(successors)[0]
        experience = Experience(
            progress["samples"], spaces.scaled(observations), *features, taken, rewards.astype(np.float64)
        )
        where = Replayed((copies * steps[:, None] + np.arange(copies)).ravel(), copies * len(new))
        verdict = reviewed.reviewer.review(experience, corrupted, where)
        replay.judge(run, steps, verdict.rewards, verdict.policy_weights, verdict.value_weights)
        progress.update(new=replay.steps, turn=int(turns[-1]), samples=experience.start + len(rewards))
        return verdict

    def forget(self, run: int) -> None:
        self._runs.pop(run, None)

    def get_state(self, run: int, with_rows: bool) -> State:
        if (reviewed := self._runs.get(run)) is None:
            return {}
        rows = self._runner.replay.judgements(run) if with_rows else None
        return {"trust": reviewed.reviewer.get_state(), "reviews": dict(reviewed.progress), "judged": rows}

    def set_state(self, run: int, state: State) -> None:
        """Once the run's replay is back."""
        reviewed = self._runs.get(run) if "trust" in state else None
        self._runner.replay.restore_judgements(run, state["judged"] if reviewed else None)
        if reviewed:
            reviewed.reviewer.set_state(state["trust"])
            reviewed.progress = dict(state["reviews"])

    def _distributions(
        self, run: int, actors: np.ndarray, observations: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """With the run given, this is an `Actors`. An ordinary module takes each actor's weights in turn."""
        plain, states, found = self._plain(run), torch.tensor(observations, dtype=torch.float32), []
        own = tensors_of(plain.get_submodule(self._name))
        with torch.no_grad():
            for actor in actors:
                for key, array in self._actor.state_of(actor, run).items():
                    own[key].copy_(torch.from_numpy(array))
                found.append(plain.algorithm.distribution(states))
        outputs, log_stds = zip(*found, strict=True)
        return np.stack(outputs), None if log_stds[0] is None else np.stack(log_stds)

    def _plain(self, run: int) -> Greedy:
        if run not in self._modules:
            self._modules[run] = Greedy(
                self._pack.algorithm_class, self._pack.agents[run], self._runner.spaces, None
            )
        return self._modules[run]
