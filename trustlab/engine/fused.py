"""Plain PPO, as in `algorithms/ppo.py`, with all of a run's minibatches in one compiled call."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from trustlab.algorithms.ppo_settings import PPOSettings
from trustlab.algorithms.schedules import ScheduledValues, Schedules
from trustlab.engine.experience import Experiences, by_run, samples
from trustlab.engine.native import kernels
from trustlab.engine.native.kernels import Adam, Hyper, Losses, Samples
from trustlab.engine.native.layout import Activation, Head, Layout
from trustlab.plugin import Spaces, State
from trustlab.streams import stream

_AS_IN_HYPER = Hyper._fields & Schedules.model_fields.keys()


def layout_of(spaces: Spaces, agent: PPOSettings) -> Layout:
    """Only the kernels read its activation, and they never serve ELU."""
    activation: Activation = "relu" if agent.activation == "relu" else "tanh"
    network = agent.hidden, agent.hidden, activation
    if spaces.discrete:
        return Layout(spaces.features, spaces.choices[0], "categorical", *network)
    head: Head = "state_gaussian" if agent.state_dependent_std else "gaussian"
    return Layout(spaces.features, len(spaces.low), head, *network, spaces.choices)


class FusedPPO:
    """Has those methods of `Agents` that rollouts need. A run's weights are one vector, as in `layout`."""

    memory_size = 0

    def __init__(self, settings: Sequence[PPOSettings], seeds: Sequence[int], spaces: Spaces) -> None:
        self._spaces, self._shared, runs = spaces, settings[0], len(seeds)
        self.layout = layout = layout_of(spaces, settings[0])
        self.idle = np.zeros(runs, bool)
        parameters, first, second = np.zeros((3, runs, layout.size), np.float32)
        self._adam = Adam(parameters, first, second, np.zeros(runs, np.int64))
        self.vectors = self._kept = self._adam.parameters
        for vector, agent, seed in zip(self.vectors, settings, seeds, strict=True):
            layers = (
                each
                for name in ("actor", "critic")
                for each in agent.first_layers(name, spaces, seed, spaces.features)
            )
            vector[: layout.log_std.start] = np.concatenate([x.ravel() for layer in layers for x in layer])
            vector[layout.log_std] = agent.first_log_std
        self._streams = {name: [stream(seed, name) for seed in seeds] for name in ("actions", "shuffling")}
        self._indices = np.tile(np.arange(settings[0].batch), (settings[0].epochs, 1))
        self._order = np.zeros((runs, *self._indices.shape), np.int64)
        self._betas = np.array([each.adam_betas for each in settings]).T
        self._sampler: Any = None

    def set_steps(self, steps: int) -> None:
        """Its schedules come with each rollout."""

    def explore(self, experiences: Experiences, at: int, steps: int) -> np.ndarray:
        if not at:
            self._draw_noise(experiences)
        return self._sampler(at)

    def _draw_noise(self, experiences: Experiences) -> None:
        if self._sampler is None:
            self._sampler = kernels.Sampler(
                self.layout, self.vectors, experiences.observations, experiences.masks
            )
        choices, numbers, noise = len(self._spaces.choices), len(self._spaces.low), self._sampler.noise
        for run, rng in enumerate(self._streams["actions"]):
            noise[:, run] = (rng.standard_normal if numbers else rng.random)(noise[:, run].shape, np.float32)
            if numbers and choices:
                noise[:, run, :, :choices] = rng.random((*noise[:, run].shape[:2], choices), np.float32)

    def greedy(self, observations: np.ndarray) -> np.ndarray:
        features, legal = self._spaces.split(observations)
        return greedy_actions(self._spaces, kernels.forward(self.layout.actor, self.vectors, features), legal)

    def reset_memory(self) -> None:
        """It has no memory."""

    def learn(
        self,
        rollout: Mapping[str, np.ndarray],
        numbers: ScheduledValues,
        progress: float,
        watch: Mapping[int, Any],
    ) -> Iterator[None]:
        batch = self._prepare(rollout, *(numbers.at(name, progress) for name in ("gamma", "gae_lambda")))
        for rng, order in zip(self._streams["shuffling"], self._order, strict=True):
            rng.permuted(self._indices, axis=1, out=order)
        scheduled, (first, second) = {name: numbers.at(name, progress) for name in _AS_IN_HYPER}, self._betas
        hyper = Hyper(actor_lr=numbers.at("lr", progress), **scheduled, beta_1=first, beta_2=second)
        size, stopped = self._shared.minibatch, np.zeros(len(self.idle), bool)
        steps = range(self._shared.epochs * -(-self._shared.batch // size))
        totals = np.zeros((len(Losses._fields), len(stopped)), np.float32)
        seen = np.zeros_like(totals[0])
        for some in [steps[at : at + 1] for at in steps] if self._shared.watches_minibatches else [steps]:
            seen += ~stopped
            totals += kernels.ppo_update(
                self.layout, self._adam, batch, self._order, size, hyper, some, stopped
            )
            for call in watch.values():
                call()
        self._logged = np.stack([totals / seen, np.ones_like(totals)])
        yield

    def _prepare(self, rollout: Mapping[str, np.ndarray], gamma: np.ndarray, lam: np.ndarray) -> Samples:
        layout, truncated, actions = self.layout, rollout["truncated"], samples(rollout["actions"])
        observations, masks = self._spaces.split(samples(rollout["observations"]))
        successors = self._spaces.split(rollout["successors"])[0]

        def values_of(states: np.ndarray) -> np.ndarray:
            return kernels.forward(layout.critic, self.vectors, samples(states)).reshape(states.shape[:3])

        values = values_of(observations.reshape(successors.shape))
        later, steps = np.empty_like(values), np.array(truncated.any((0, 2)))
        later[:, :-1], steps[-1] = values[:, 1:], True  # Elsewhere, a successor is the next observation.
        later[:, steps] = values_of(successors[:, steps])
        estimates = kernels.gae(
            rollout["rewards"], values, later, rollout["terminated"], truncated, gamma, lam
        )
        log_probs, chosen = (samples(by_run(x)) for x in (self._sampler.log_probs, self._sampler.actions))
        if (forced := actions != chosen).any():  # The probability must be that of the executed action.
            executed = kernels.log_probs(layout, self.vectors, observations, actions, masks)
            log_probs = np.where(forced.reshape(*executed.shape, -1).any(-1), executed, log_probs)
        weights = rollout["policy_weights"], rollout["value_weights"]
        columns = map(samples, (*estimates, *weights, values))
        return Samples(observations, actions, log_probs, *columns)._replace(masks=masks)

    def logged(self) -> tuple[list[str], np.ndarray]:
        return [*Losses._fields], self._logged

    def finite(self) -> np.ndarray:
        return np.isfinite(self.vectors).all(1)

    def keep_weights(self) -> None:
        self._kept = self.vectors.copy()

    def get_policy(self, run: int, kept: bool = False) -> State:
        return {"parameters": (self._kept if kept else self.vectors)[run].copy()}

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        for name, view in self.layout.named(self.vectors[0]).items():
            view[...] = weights[name]

    def get_state(self, run: int) -> State:
        moments = {name: getattr(self._adam, name)[run].copy() for name in ("first_moment", "second_moment")}
        streams = {name: each[run].bit_generator.state for name, each in self._streams.items()}
        return moments | streams | {"steps": int(self._adam.steps[run])}

    def set_state(self, run: int, policy: State, state: State) -> None:
        for name, array in self._adam._asdict().items():
            array[run] = (state | policy)[name]
        for name, each in self._streams.items():
            each[run].bit_generator.state = state[name]

    def notes(self, run: int) -> list[str]:
        return []

    def actor(self, run: int) -> np.ndarray:
        return np.concatenate(
            [self.vectors[run, self.layout.actor.span], self.vectors[run, self.layout.log_std]]
        )

    def distributions(self, run: int, actors: np.ndarray, observations: np.ndarray) -> tuple[Any, Any]:
        layout = self.layout
        outputs = kernels.forward(layout.actor, actors, observations)
        if layout.head == "categorical":
            return outputs, None
        if layout.head == "gaussian":
            return outputs, actors[:, None, layout.actor.size :]
        return outputs[..., : layout.actions], outputs[..., layout.actions :]


def greedy_actions(spaces: Spaces, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
    """The actions for an actor's outputs, in the policy's units."""
    options = sum(spaces.choices)
    means = outputs[..., options : options + len(spaces.low)]
    if not options:
        return means
    actions = spaces.greedy(outputs if legal is None else np.nan_to_num(outputs, neginf=0), legal)
    return np.concatenate([actions[..., : len(spaces.choices)], means], -1) if len(spaces.low) else actions
