"""An algorithm's instances, one for each run of a pack, and the arrays through which they are called."""

from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes

from trustlab.algorithms.base import STEPS, STEPS_BEFORE, UPDATES, Algorithm, Batch, OnPolicy, Rollout
from trustlab.algorithms.schedules import Numbers
from trustlab.engine import format_1
from trustlab.engine.experience import Experiences, Transitions
from trustlab.engine.graph.capture import Arena, CapturedRun, Function
from trustlab.engine.state import Checkpointer, flattened, tensors_of, unflattened, walk
from trustlab.errors import InputError
from trustlab.plugin import Engine, Spaces, State
from trustlab.streams import stream

MOST_CURVES = 64


class Agents:
    """Its methods take and give arrays `[runs, ...]`. `FusedPPO` has the same ones.

    Each run's code is called through a captured graph where it can be, unless the engine's path is `torch`.
    """

    def __init__(
        self,
        algorithm: type[Algorithm],
        settings: Sequence[Any],
        seeds: Sequence[int],
        spaces: Spaces,
        total_steps: int,
        engine: Engine,
    ) -> None:
        self._spaces, self._device, self._shared, self._seeds = spaces, engine.device, settings[0], seeds
        self.idle = np.zeros(len(seeds), bool)
        """The runs that have diverged, whose code is no longer called."""
        self._arrays: dict[str, np.ndarray] = {}
        self._ports: list[dict[str, Tensor]] = [{} for _ in seeds]
        self._clock = self._array("clock", (3,), np.int64)
        self._logged, self._curves = self._array("logged", (MOST_CURVES, 2), np.float64), list[str]()
        self._steps = self._clock[:, STEPS]
        self._functions: dict[Any, Function] = {}
        self._policies: dict[tuple[str, int], tuple[np.ndarray, Function, np.ndarray]] = {}
        self._arena, self._batch = Arena(), cast(Any, None)
        self.algorithms = [
            algorithm(*each, total_steps, engine.device)
            for each in zip(settings, [spaces] * len(seeds), seeds, strict=True)
        ]
        self._shuffling = [stream(seed, "shuffling") for seed in seeds]
        self._runs = [self._adopt(run, engine.update == "torch") for run in range(len(seeds))]
        self._generators = [each.generator.numpy() for each in self._runs]
        self._checkpointers = [Checkpointer(each) for each in self.algorithms]

    def _adopt(self, run: int, eager: bool) -> CapturedRun:
        algorithm, ports = self.algorithms[run], self._ports[run]
        for path, value in list(walk(algorithm)):
            if isinstance(value, Tensor) and nn.parameter.is_lazy(value):
                raise InputError(f"its {path[0]} has a lazy layer; give the layer its size, or call it once")
            if isinstance(value, Tensor) and value.device.type != self._device:
                value.data = value.data.to(self._device)
        algorithm._clock = ports["clock"]
        if isinstance(algorithm, OnPolicy):
            first = algorithm.settings._given.numbers()
            self._array("numbers", (len(first),), np.float32)
            algorithm._reading.scheduled = {
                key: ports["numbers"][at] for at, key in enumerate(first) if np.isfinite(first[key])
            }
        source = (
            torch.default_generator
            if self._device == "cpu"
            else torch.cuda.default_generators[torch.cuda.current_device()]
        )
        captured = CapturedRun(algorithm, source, ports, lambda: int(self._clock[run, UPDATES]), eager)
        captured.generator.copy_(self._seeded(stream(self._seeds[run], "noise")))
        return captured

    def _seeded(self, rng: np.random.Generator) -> Tensor:
        return torch.Generator(self._device).manual_seed(int(rng.bit_generator.random_raw())).get_state()

    def _array(self, name: str, shape: Sequence[int], dtype: Any) -> np.ndarray:
        """Made when it is first asked for. Each run's row is one of its ports."""
        if name not in self._arrays:
            self._arrays[name] = np.zeros((len(self._ports), *shape), dtype)
            with _disable_current_modes():
                for run, ports in enumerate(self._ports):
                    ports[name] = torch.from_numpy(self._arrays[name][run, ...])
        return self._arrays[name]

    def _take(self, run: int, name: str) -> Tensor:
        """A copy, which is aligned the same wherever the run is in its pack."""
        return self._ports[run][name].to(self._device, copy=True)

    def _put(self, run: int, name: str, tensor: Tensor) -> None:
        self._array(name, tensor.shape, str(tensor.dtype).removeprefix("torch."))
        self._ports[run][name].copy_(tensor.detach())

    def _function(
        self, name: str, body: Callable[..., None], *arguments: Any, counted: bool = True
    ) -> Function:
        if (key := (name, *arguments)) not in self._functions:
            bound = partial(body, *arguments)
            self._functions[key] = Function(
                name * counted, bound, self._runs, self.idle, self._arena, self._failed
            )
        return self._functions[key]

    def _failed(self, run: int, error: Exception) -> None:
        """Torch raises for some NaNs, as in drawing from them.

        Such a run has diverged, and its pack goes on.
        """
        if all(each.isfinite().all() for each in self._weights(run).values()):
            raise error
        self.idle[run] = True

    def _weights(self, run: int) -> dict[tuple[str, str], Tensor]:
        networks = self.algorithms[run].networks().items()
        return {(name, key): x for name, module in networks for key, x in tensors_of(module).items()}

    def set_steps(self, steps: int) -> None:
        self._steps.fill(steps)

    def explore(self, experiences: Experiences, at: int, steps: int) -> np.ndarray:
        """The actions for step `at` of those, after that many `steps` in all. Valid until the next call."""
        self._steps.fill(steps)
        return self._choose("act", experiences.inputs(at))

    def act(self, observations: np.ndarray) -> np.ndarray:
        return self._choose("act", observations).copy()

    def greedy(self, observations: np.ndarray) -> np.ndarray:
        """How often this is called depends on the pack, so it uses up none of a run's noise."""
        before = [each.copy() for each in self._generators]
        actions = self._choose("greedy", observations).copy()
        for each, state in zip(self._generators, before, strict=True):
            each[...] = state
        return actions

    def _choose(self, method: str, observations: np.ndarray) -> np.ndarray:
        if (key := (method, count := observations.shape[1])) not in self._policies:
            self._policies[key] = (
                self._array(f"observations {count}", observations.shape[1:], np.float32),
                self._function(method, self._call_policy, *key, counted=method == "act"),
                self._array(f"actions {count}", *self._action_form(count)),
            )
        inputs, function, actions = self._policies[key]
        inputs[...] = observations
        function()
        if np.count_nonzero(self.idle):
            outputs = np.zeros((*observations.shape[:2], sum(self._spaces.choices) + len(self._spaces.low)))
            actions[self.idle] = self._spaces.greedy(outputs, self._spaces.split(observations)[1])[self.idle]
        return actions

    def _action_form(self, count: int) -> tuple[list[int], type]:
        spaces = self._spaces
        shape = [count] if spaces.discrete else [count, len(spaces.choices) + len(spaces.low)]
        return shape, np.float32 if len(spaces.low) else np.int64

    def _call_policy(self, method: str, count: int, run: int) -> None:
        algorithm, (shape, dtype) = self.algorithms[run], self._action_form(count)
        with algorithm._running(updating=False):
            actions = getattr(algorithm, method)(self._take(run, f"observations {count}"))
        real = dtype is np.float32
        if (
            not isinstance(actions, Tensor)
            or [*actions.shape] != shape
            or actions.is_floating_point() != real
        ):
            found = f"{actions.dtype} {[*actions.shape]}" if isinstance(actions, Tensor) else repr(actions)
            raise InputError(
                f"{type(algorithm).__name__}.{method} must give a tensor of "
                f"{'real numbers' if real else 'integers'} {shape}, not {found:.60}"
            )
        self._ports[run][f"actions {count}"].copy_(actions)

    def update(self, drawn: Transitions) -> None:
        """One update of each run, on a minibatch from replay."""
        if (size := drawn.rewards.shape[1]) != self._batch:
            self._batch, self._drawn = (
                size,
                [
                    self._array(f"{name} {size}", x.shape[1:], np.float32)
                    for name, x in zip(drawn._fields, drawn, strict=True)
                    if x is not None
                ],
            )
        for port, array in zip(self._drawn, drawn, strict=False):
            port[...] = array
        self._function("update", self._call_on_replay, size)()

    def _call_on_replay(self, size: int, run: int) -> None:
        batch = Batch(
            *(self._take(run, f"{name} {size}") for name in Transitions._fields[: len(self._drawn)])
        )
        self._call_update(
            run, batch._replace(actions=batch.actions[:, 0].long()) if self._spaces.discrete else batch
        )

    def _call_update(self, run: int, batch: Any) -> None:
        algorithm, ports = self.algorithms[run], self._ports[run]
        with algorithm._running(updating=True):
            logged = algorithm.update(batch) or {}
        for name, value in logged.items():
            if not (
                value.numel() == 1
                if isinstance(value, Tensor)
                else isinstance(value, int | float | np.number)
            ):
                raise InputError(
                    f'{type(algorithm).__name__}.update logs "{name}", which is not one number: take a mean'
                )
            self._curves += [] if name in self._curves else [name]
            if len(self._curves) > MOST_CURVES:
                raise InputError(
                    f"{type(algorithm).__name__}.update logs over {MOST_CURVES} different numbers"
                )
            total, count = ports["logged"][self._curves.index(name)]
            total.add_(value.detach().reshape(()).cpu() if isinstance(value, Tensor) else value)
            count.add_(1)
        ports["clock"][STEPS_BEFORE].copy_(ports["clock"][STEPS])
        ports["clock"][UPDATES].add_(1)

    def learn(
        self, rollout: Mapping[str, np.ndarray], numbers: Numbers, progress: float, watch: Mapping[int, Any]
    ) -> Iterator[None]:
        """All epochs on a rollout, with pauses. A run's `watch` is called after each of its minibatches."""
        settings, arrays = self._shared, dict(rollout)
        arrays["observations"], arrays["successors"] = (
            arrays.pop(name) for name in ("inputs", "next_inputs")
        )
        for name in Rollout._fields:
            dtype = np.float32 if arrays[name].dtype.kind == "f" else arrays[name].dtype
            self._array(f"rollout {name}", arrays[name].shape[1:], dtype)[...] = arrays[name]
        for at, name in enumerate(numbers.first):
            self._arrays["numbers"][:, at] = numbers.at(name, progress)
        order = self._array("order", (settings.epochs, settings.batch), np.int64)
        self._array("cursor", (), np.int64)[...] = 0
        whole, rest = divmod(settings.batch, settings.minibatch)
        turns = (
            [(settings.minibatch, whole), (rest, 1)] * settings.epochs
            if rest
            else [(settings.minibatch, whole * settings.epochs)]
        )
        for run, rng in enumerate(self._shuffling):
            order[run] = np.arange(settings.batch)
            rng.permuted(order[run], axis=1, out=order[run])
            self._function("prepare", self._call_prepare)(run)
            for size, times in turns:
                for _ in range(times if run in watch else 1):
                    self._function("update", self._call_on_samples, size)(run, 1 if run in watch else times)
                    watch.get(run, bool)()
            yield

    def _call_prepare(self, run: int) -> None:
        algorithm = cast(OnPolicy, self.algorithms[run])
        rollout = Rollout(*(self._take(run, f"rollout {name}") for name in Rollout._fields))
        with algorithm._running(updating=False):
            samples = algorithm.prepare(rollout)
        for name, value in samples.items() if isinstance(samples, Mapping) else [("", None)]:
            if not isinstance(value, Tensor) or value.shape[:2] != rollout.rewards.shape:
                raise InputError(
                    f"{type(algorithm).__name__}.prepare must give a dictionary of tensors whose first "
                    f"axes are steps and copies, {[*rollout.rewards.shape]}"
                    + f', and "{name}" is none'
                    * bool(name)
                )
            self._put(run, f"sample {name}", value.flatten(0, 1))
        self._batch = self._batch or namedtuple("Batch", samples)

    def _call_on_samples(self, size: int, run: int) -> None:
        ports = self._ports[run]
        rows = ports["order"].flatten().index_select(0, ports["cursor"] + torch.arange(size))
        columns = (ports[f"sample {name}"].index_select(0, rows) for name in self._batch._fields)
        self._call_update(run, self._batch(*(each.to(self._device) for each in columns)))
        ports["cursor"].add_(size)

    def logged(self) -> tuple[list[str], np.ndarray]:
        """The names that updates have logged, and their sums and counts since the last call, `[2, names,
        runs]`."""
        found = self._logged[:, : len(self._curves)].T.copy()
        self._logged.fill(0)
        return self._curves, found

    def finite(self) -> np.ndarray:
        """Whether all of each run's weights are."""
        self._function("finite", self._add_up_weights, counted=False)()
        return np.isfinite(self._array("total", (), np.float32)) & ~self.idle

    def _add_up_weights(self, run: int) -> None:
        trained = [
            p.detach().sum().float()
            for each in self.algorithms[run].networks().values()
            for p in each.parameters()
            if p.numel()
        ]
        self._put(run, "total", torch.stack([*trained, torch.zeros((), device=self._device)]).sum())

    def keep(self) -> None:
        """Remembers the networks as they are now, for `get_policy`."""
        self._function("keep", self._copy_weights, counted=False)()

    def _copy_weights(self, run: int) -> None:
        for key, tensor in self._weights(run).items():
            self._put(run, f"kept {key} {tensor.shape}", tensor)

    def get_policy(self, run: int, kept: bool = False) -> State:
        self._runs[run].catch_up()
        policy = self._checkpointers[run].get_policy()
        for (name, key), tensor in self._weights(run).items() if kept else ():
            if (old := self._arrays.get(f"kept {name, key} {tensor.shape}")) is not None:
                policy["networks"][name][key] = np.array(old[run])
        return policy

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Gives the first run those of an exported module."""
        for (name, key), tensor in self._weights(0).items():
            tensor.copy_(torch.tensor(weights.get(f"{name}.{key}", weights.get(name, tensor.cpu().numpy()))))

    def get_state(self, run: int) -> State:
        """All but the policy."""
        state = {"optimizers": self._checkpointers[run].get_optimizers(), "clock": self._clock[run].copy()}
        return state | {
            "capture": self._runs[run].get_state(),
            "shuffling": self._shuffling[run].bit_generator.state,
        }

    def set_state(self, run: int, policy: State, state: State) -> None:
        algorithm, captured, checkpointer = self.algorithms[run], self._runs[run], self._checkpointers[run]
        checkpointer.set_policy(format_1.policy(policy, algorithm))
        if "capture" in state:
            checkpointer.set_optimizers(state["optimizers"])
            self._clock[run], own = state["clock"], state["capture"]
        else:
            self._clock[run] = format_1.restore_optimizers(state, algorithm)
            own = captured.get_state() | {
                "generator": self._seeded(stream(self._seeds[run], "noise", *self._clock[run])).numpy()
            }
        captured.set_state(own)
        if "shuffling" in state:
            self._shuffling[run].bit_generator.state = state["shuffling"]

    def notes(self, run: int) -> list[str]:
        return self._runs[run].notes

    def actor(self, run: int) -> np.ndarray:
        """The weights that a monitor keeps."""
        return flattened(self.algorithms[run].watched())

    def distributions(self, run: int, actors: np.ndarray, observations: np.ndarray) -> tuple[Any, Any]:
        """With the run given, this is an `Actors`."""
        algorithm, found = self.algorithms[run], list[Any]()
        states = torch.tensor(observations, dtype=torch.float32, device=self._device)
        self._runs[run].catch_up()
        with algorithm._running(updating=False), torch.random.fork_rng([]):
            for vector in (*actors, self.actor(run)):
                for weights, values in unflattened(algorithm.watched(), vector).items():
                    weights.copy_(values)
                if len(found) < len(actors):
                    torch.default_generator.manual_seed(0)
                    found.append(algorithm.distribution(states))
        outputs, log_stds = zip(*found, strict=True)
        return torch.stack(outputs).cpu().numpy(), None if log_stds[0] is None else torch.stack(
            log_stds
        ).cpu().numpy()
