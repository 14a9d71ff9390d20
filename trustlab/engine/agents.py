"""An algorithm's instances, one for each run of a pack, and the calls of their methods."""

from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes

from trustlab.algorithms.base import STEPS, STEPS_BEFORE, UPDATES, Algorithm, Batch, OnPolicy, Rollout
from trustlab.algorithms.schedules import ScheduledValues
from trustlab.engine import format_1
from trustlab.engine.experience import Experiences, Transitions
from trustlab.engine.graph.capture import Arena, CapturedRun, Function
from trustlab.engine.state import Checkpointer, flattened, tensors_of, unflattened, walk
from trustlab.errors import InputError
from trustlab.plugin import Engine, Spaces, State
from trustlab.streams import stream

MOST_CURVES = 64


class IOArrays:
    """The arrays through which a pack's runs are given inputs and leave results.

    Each is `[runs, ...]` for the engine, and its rows are tensors that captured graphs find by name.
    """

    def __init__(self, runs: int, device: str) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.of_run: list[dict[str, Tensor]] = [{} for _ in range(runs)]
        self._device = device

    def array(self, name: str, shape: Sequence[int], dtype: Any = np.float32) -> np.ndarray:
        """Made when it is first asked for."""
        if name not in self.arrays:
            self.arrays[name] = np.zeros((len(self.of_run), *shape), dtype)
            with _disable_current_modes():
                for run, io in enumerate(self.of_run):
                    io[name] = torch.from_numpy(self.arrays[name][run, ...])
        return self.arrays[name]

    def fill(self, name: str, values: np.ndarray) -> None:
        """Real numbers become float32."""
        dtype = np.float32 if values.dtype.kind == "f" else values.dtype
        self.array(name, values.shape[1:], dtype)[...] = values

    def take(self, run: int, name: str) -> Tensor:
        """A copy, which is aligned the same wherever the run is in its pack."""
        return self.of_run[run][name].to(self._device, copy=True)

    def put(self, run: int, name: str, tensor: Tensor) -> None:
        self.array(name, tensor.shape, str(tensor.dtype).removeprefix("torch."))
        self.of_run[run][name].copy_(tensor.detach())


class Agents:
    """Its methods take and give arrays `[runs, ...]`. `FusedPPO` has the same ones.

    The methods named `_call...` are what is captured, unless the engine's path is `torch`.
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
        self._spaces, self._engine, self._shared, self._seeds = spaces, engine, settings[0], seeds
        self.idle = np.zeros(len(seeds), bool)
        """The runs that have diverged, whose code is no longer called."""
        self._io, self._arena = IOArrays(len(seeds), engine.device), Arena()
        self._clock = self._io.array("clock", [3], np.int64)
        self._logged, self._curves = self._io.array("logged", [MOST_CURVES, 2], np.float64), list[str]()
        self._steps, self._function = self._clock[:, STEPS], cache(self._new_function)
        self.priorities: np.ndarray | None = None
        """`[runs, 2, n]`: the indices and the priorities that the last update set, or NaN."""
        self._memories: dict[tuple[str, int], np.ndarray] = {}
        self._samples: Any = None
        """The type of a minibatch from rollouts."""
        given = zip(settings, seeds, strict=True)
        self.algorithms = [algorithm(each, spaces, seed, total_steps, engine.device) for each, seed in given]
        self._shuffling = [stream(seed, "shuffling") for seed in seeds]
        self._runs = [*map(self._attach, range(len(seeds)))]
        self._checkpointers = [*map(Checkpointer, self.algorithms)]
        self._policy = cache(self._new_policy)
        self.memory_size: int = self.algorithms[0].memory_size
        if any(each.memory_size != self.memory_size for each in self.algorithms):
            raise InputError("its memory_size depends on a real number; make that setting a whole one")
        self._sequence, self._axis = self._steps_a_sequence(), int(self.memory_size > 0)
        """With rollouts: the steps that minibatches keep together, and the axis of samples that is
        shuffled."""

    def _steps_a_sequence(self) -> int:
        if self.memory_size and isinstance(self.algorithms[0], OnPolicy):
            return self._shared.steps_a_sequence()
        if getattr(self._shared, "sequence", None):
            raise InputError("agent.sequence is for an agent with a memory, as agent.recurrent gives it")
        return 1

    def _attach(self, run: int) -> CapturedRun:
        algorithm, io, device = self.algorithms[run], self._io.of_run[run], self._engine.device
        for path, value in list(walk(algorithm)):
            if isinstance(value, Tensor) and nn.parameter.is_lazy(value):
                raise InputError(f"its {path[0]} has a lazy layer; give the layer its size, or call it once")
            if isinstance(value, Tensor) and value.device.type != device:
                value.data = value.data.to(device)
        algorithm._clock = io["clock"]
        if getattr(self._shared, "prioritized", False):
            self.priorities = self._io.array("priorities", [2, self._shared.minibatch], np.float64)
            algorithm._priorities = io["priorities"]
        numbers = algorithm.settings._given.numbers() if isinstance(algorithm, OnPolicy) else {}
        for key, first in numbers.items():
            self._io.array(f"number {key}", [])
            algorithm._reading.scheduled |= {key: io[f"number {key}"]} if np.isfinite(first) else {}
        eager = self._engine.update == "torch"
        return CapturedRun(algorithm, self._noise(run), io, lambda: self._clock[run, UPDATES], eager)

    def _noise(self, run: int, *index: int) -> torch.Generator:
        seed = stream(self._seeds[run], "noise", *index).bit_generator.random_raw()
        return torch.Generator(self._engine.device).manual_seed(int(seed))

    def _new_function(self, name: str, body: Callable[..., None], *arguments: Any) -> Function:
        return Function(name, partial(body, *arguments), self._runs, self.idle, self._arena, self._failed)

    def _failed(self, run: int, error: Exception) -> None:
        """Torch raises for some NaNs, as in drawing from them. A run whose weights overflow a product has
        diverged, and the others go on."""
        if all(each.square().isfinite().all() for each in self._weights(run).values()):
            raise error
        self.idle[run] = True

    def _weights(self, run: int) -> dict[tuple[str, str], Tensor]:
        networks = self.algorithms[run].networks().items()
        return {(name, key): x for name, module in networks for key, x in tensors_of(module).items()}

    def set_steps(self, steps: int) -> None:
        self._steps.fill(steps)

    def explore(self, experiences: Experiences, at: int, steps: int) -> np.ndarray:
        """The actions for step `at` of those, after that many `steps` in all."""
        self._steps.fill(steps)
        return self.actions("act", experiences.inputs(at))

    def greedy(self, observations: np.ndarray) -> np.ndarray:
        """How often this is called depends on the pack, so it uses up none of a run's noise."""
        before = [each.generator.numpy().copy() for each in self._runs]
        actions = self.actions("greedy", observations)
        for each, state in zip(self._runs, before, strict=True):
            each.generator.numpy()[...] = state
        return actions

    def memory(self, method: str, count: int) -> np.ndarray:
        """`[runs, count, memory_size]`, which each call of `act` or `greedy` moves on."""
        array = self._io.array(f"memory of {method} on {count}", [count, self.memory_size])
        return self._memories.setdefault((method, count), array)

    def reset_memory(self) -> None:
        """For new episodes of `greedy`."""
        for memory in (each for (method, _), each in self._memories.items() if method == "greedy"):
            memory.fill(0)

    def actions(self, method: str, observations: np.ndarray) -> np.ndarray:
        """What `act` or `greedy` gives, valid until that is next called."""
        inputs, function, actions = self._policy(method, observations.shape[1])
        inputs[...] = observations
        function()
        if np.count_nonzero(self.idle):
            outputs = np.zeros((*observations.shape[:2], sum(self._spaces.choices) + len(self._spaces.low)))
            actions[self.idle] = self._spaces.greedy(outputs, self._spaces.split(observations)[1])[self.idle]
        return actions

    def _new_policy(self, method: str, count: int) -> tuple[np.ndarray, Function, np.ndarray]:
        spaces, key = self._spaces, f"{method} on {count}"
        shape = [count] if spaces.discrete else [count, len(spaces.choices) + len(spaces.low)]
        if self.memory_size:
            self.memory(method, count)
        inputs = self._io.array(f"observations to {key}", [count, spaces.width])
        actions = self._io.array(key, shape, np.float32 if len(spaces.low) else np.int64)
        counted_as = "act" if method == "act" else ""
        return inputs, self._new_function(counted_as, self._call_policy, method, key), actions

    def _call_policy(self, method: str, key: str, run: int) -> None:
        algorithm, wanted = self.algorithms[run], self._io.of_run[run][key]
        given = [self._io.take(run, f"observations to {key}")]
        if self.memory_size:
            given.append(self._io.take(run, f"memory of {key}"))
        with algorithm._running(updating=False):
            actions = getattr(algorithm, method)(*given)
        if self.memory_size:
            shape = given[1].shape
            if not isinstance(actions, tuple) or [getattr(x, "shape", 0) for x in actions[1:]] != [shape]:
                raise InputError(f"its {method} must give its actions, and then a memory {[*shape]}")
            actions, memory = actions
            self._io.of_run[run][f"memory of {key}"].copy_(memory)
        real, is_tensor = wanted.is_floating_point(), isinstance(actions, Tensor)
        if not is_tensor or (actions.shape, actions.is_floating_point()) != (wanted.shape, real):
            found = f"{actions.dtype} {[*actions.shape]}" if is_tensor else repr(actions)
            raise InputError(
                f"{type(algorithm).__name__}.{method} must give a tensor of "
                f"{'real numbers' if real else 'integers'} {[*wanted.shape]}, not {found:.60}"
            )
        wanted.copy_(actions)

    def update(self, drawn: Transitions) -> None:
        """One update of each run, on a minibatch from replay."""
        given = {name: values for name, values in drawn._asdict().items() if values is not None}
        for name, values in given.items():
            self._io.fill(name, values)
        if self.priorities is not None:
            self.priorities[:, 0], self.priorities[:, 1] = drawn.indices, np.nan
        self._function("update", self._call_on_replay, (*given,))()

    def _call_on_replay(self, names: Sequence[str], run: int) -> None:
        batch = Batch(**{name: self._io.take(run, name) for name in names})
        actions = batch.actions[:, 0].long() if self._spaces.discrete else batch.actions
        self._call_update(run, batch._replace(actions=actions))

    def _call_update(self, run: int, batch: Any) -> None:
        algorithm, io = self.algorithms[run], self._io.of_run[run]
        with algorithm._running(updating=True):
            logged = algorithm.update(batch) or {}
        for name, value in logged.items():
            self._curves += [] if name in self._curves else [name]
            if isinstance(value, Tensor) and value.numel() == 1:
                value = value.detach().reshape(()).cpu()
            elif not isinstance(value, int | float | np.number):
                raise InputError(f'its update logs "{name}", which is not one number: take a mean')
            if len(self._curves) > MOST_CURVES:
                raise InputError(f"its update logs over {MOST_CURVES} different numbers")
            total, count = io["logged"][self._curves.index(name)]
            total.add_(value)
            count.add_(1)
        io["clock"][STEPS_BEFORE].copy_(io["clock"][STEPS])
        io["clock"][UPDATES].add_(1)

    def learn(
        self,
        rollout: Mapping[str, np.ndarray],
        numbers: ScheduledValues,
        progress: float,
        watch: Mapping[int, Any],
    ) -> Iterator[None]:
        """All epochs on a rollout, with pauses. A run's `watch` is called after each of its minibatches."""
        settings, io = self._shared, self._io
        for name, values in rollout.items():
            io.fill(name, values)
        for name in numbers.first:
            io.fill(f"number {name}", numbers.at(name, progress))
        count, most = settings.batch // self._sequence, settings.minibatch // self._sequence
        order = io.array("order", [settings.epochs, count], np.int64)
        order[...], io.array("cursor", [], np.int64)[...] = np.arange(count), 0
        whole, rest = divmod(count, most)
        for run, rng in enumerate(self._shuffling):
            rng.permuted(order[run], axis=1, out=order[run])
            self._function("prepare", self._call_prepare, (*rollout,))(run)
            for size, times in [(most, whole), (rest, 1)][: 1 + bool(rest)] * settings.epochs:
                for calls in [1] * times if run in watch else [times]:
                    self._function("update", self._call_on_samples, size)(run, calls)
                    if run in watch:
                        watch[run]()
            yield

    def _call_prepare(self, names: Sequence[str], run: int) -> None:
        algorithm: Any = self.algorithms[run]
        rollout = Rollout(**{name: self._io.take(run, name) for name in names})
        with algorithm._running(updating=False):
            samples = algorithm.prepare(rollout)
        if not isinstance(samples, Mapping):
            raise InputError(f"its prepare gives a {type(samples).__name__}, and should give a dictionary")
        for name, value in samples.items():
            if not isinstance(value, Tensor) or value.shape[:2] != rollout.rewards.shape:
                axes = f"first axes are steps and copies, {[*rollout.rewards.shape]}"
                raise InputError(f'its prepare must give tensors whose {axes}, and "{name}" is none')
            if self.memory_size:  # Each stretch of a copy's steps becomes a column.
                value = value.unflatten(0, (-1, self._sequence)).transpose(0, 1)
            self._io.put(run, f"sample {name}", value.flatten(self._axis, self._axis + 1))
        self._samples = self._samples or namedtuple("Batch", samples)

    def _call_on_samples(self, size: int, run: int) -> None:
        io = self._io.of_run[run]
        rows = io["order"].flatten().index_select(0, io["cursor"] + torch.arange(size))
        columns = (io[f"sample {name}"].index_select(self._axis, rows) for name in self._samples._fields)
        self._call_update(run, self._samples(*(each.to(self._engine.device) for each in columns)))
        io["cursor"].add_(size)

    def logged(self) -> tuple[list[str], np.ndarray]:
        """What updates have logged since the last call: names, and sums and counts `[2, names, runs]`."""
        found = self._logged[:, : len(self._curves)].T.copy()
        self._logged.fill(0)
        return self._curves, found

    def finite(self) -> np.ndarray:
        """Whether all of each run's weights are."""
        total = self._io.array("total", [])
        self._function("", self._call_sum)()
        return np.isfinite(total)

    def _call_sum(self, run: int) -> None:
        weights = (p.detach() for each in self.algorithms[run].networks().values() for p in each.parameters())
        self._io.of_run[run]["total"].copy_(torch.as_tensor(sum(p.sum() for p in weights if p.numel())))

    def keep_weights(self) -> None:
        """Remembers the networks as they are now, for `get_policy`."""
        self._function("", self._call_copy)()

    def _call_copy(self, run: int) -> None:
        for key, tensor in self._weights(run).items():
            self._io.put(run, f"kept {key} {tensor.shape}", tensor)

    def get_policy(self, run: int, kept: bool = False) -> State:
        self._runs[run].sync_numbers()
        policy = self._checkpointers[run].get_policy()
        for (name, key), tensor in self._weights(run).items() if kept else ():
            if (old := self._io.arrays.get(f"kept {name, key} {tensor.shape}")) is not None:
                policy["networks"][name][key] = np.array(old[run])
        return policy

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Gives the first run those of an exported module."""
        for (name, key), tensor in self._weights(0).items():
            tensor.copy_(torch.tensor(weights.get(f"{name}.{key}", weights.get(name, tensor.cpu().numpy()))))

    def get_state(self, run: int) -> State:
        """All but the policy."""
        return {
            "optimizers": self._checkpointers[run].get_optimizers(),
            "clock": self._clock[run].copy(),
            "capture": self._runs[run].get_state(),
            "shuffling": self._shuffling[run].bit_generator.state,
        }

    def set_state(self, run: int, policy: State, state: State) -> None:
        algorithm, captured, checkpointer = self.algorithms[run], self._runs[run], self._checkpointers[run]
        checkpointer.set_policy(format_1.policy(policy, algorithm))
        if "capture" in state:
            checkpointer.set_optimizers(state["optimizers"])
        self._clock[run] = state["clock"] if "capture" in state else format_1.restore_adams(state, algorithm)
        fresh = {"generator": self._noise(run, *self._clock[run]).get_state().numpy()}
        captured.set_state(state.get("capture") or captured.get_state() | fresh)
        if "shuffling" in state:
            self._shuffling[run].bit_generator.state = state["shuffling"]

    def notes(self, run: int) -> list[str]:
        return self._runs[run].notes

    def actor(self, run: int) -> np.ndarray:
        """The weights that a monitor keeps."""
        return flattened(self.algorithms[run].watched())

    def distributions(self, run: int, actors: np.ndarray, observations: np.ndarray) -> tuple[Any, Any]:
        """With the run given, this is an `Actors`. The run's networks take each actor's weights in turn."""
        algorithm, found = self.algorithms[run], list[Any]()
        states = torch.tensor(observations, dtype=torch.float32, device=self._engine.device)
        edge = states.shape[1] - self.memory_size
        given = states.tensor_split([edge], 1) if self.memory_size else [states]
        self._runs[run].sync_numbers()
        for vector in (*actors, self.actor(run)):
            for weights, values in unflattened(algorithm.watched(), vector).items():
                weights.data.copy_(values)
            with algorithm._running(updating=False), torch.random.fork_rng([]):
                torch.default_generator.manual_seed(0)
                found.append(
                    [None if x is None else x.cpu().numpy().copy() for x in algorithm.distribution(*given)]
                )
        outputs, log_stds = zip(*found[:-1], strict=True)
        return np.stack(outputs), None if log_stds[0] is None else np.stack(log_stds)
