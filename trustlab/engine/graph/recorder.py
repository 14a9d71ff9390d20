"""Watches torch's operations during one call of a function, and builds their graph."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import cache
from typing import Any, NoReturn, cast

import torch
from torch import Tag, Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from trustlab.engine.graph.instructions import Graph, Instruction, Unsupported
from trustlab.engine.graph.lowering import lower
from trustlab.engine.graph.numbers import Number, Uncapturable

_CONSTANT = {"lift_fresh", "arange", "eye", "linspace"}
"""The first makes a tensor of Python's numbers."""
_SHAPES_ONLY = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_OUT_OF_TORCH = {"numpy", "tolist", "__array__", "__dlpack__", "__repr__", "__format__", "__reduce_ex__"}
_SCALED_BY = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}


def mapped(change: Any, kind: type, value: Any) -> Any:
    """`value`, with each `kind` in its lists, tuples and dictionaries changed."""
    if isinstance(value, kind):
        return change(value)
    if type(value) is dict:
        return {key: mapped(change, kind, each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(mapped(change, kind, each) for each in value)
    return value


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in tensors_in(each)]
    return [value] if isinstance(value, Tensor) else []


class Recorder(TorchDispatchMode):
    """The operations are really done, so that the function takes its true branches. `undo` takes them back.

    Args:
        generator: The state of the run's generator, which the graph will draw from.
        answers: What the first branches are told, whatever the tensors hold.
    """

    def __init__(self, generator: Tensor, answers: Sequence[int] = ()) -> None:
        super().__init__()
        self.graph, self.answers, self._generator = Graph(), list(answers), generator
        self.written: dict[int, Any] = {}
        """What the buffers that the function found held before it changed them."""
        self.drawn = generator.clone()
        self._guards = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or torch would import its compiler in the middle of the first recording."""
        return False

    @contextmanager
    def watching(self) -> Iterator[None]:
        hook, sys.breakpointhook = sys.breakpointhook, _stop_at_breakpoint
        out, errors = cast(tuple[Any, Any], (_Unprintable(sys.stdout), _Unprintable(sys.stderr)))
        try:
            with redirect_stdout(out), redirect_stderr(errors), _Numbers(), self:
                yield
        finally:
            sys.breakpointhook = hook

    def undo(self) -> None:
        for buffer, before in self.written.items():
            self.graph.storages[buffer].copy_(before)

    def check_generator(self) -> None:
        if not torch.equal(self.drawn, torch.get_rng_state()):
            raise Uncapturable("it seeds torch's generator")

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        (name, changes), kwargs, graph = _described(op), kwargs or {}, self.graph
        if name in _CONSTANT:
            graph.temporary.add(graph.buffer(out := op(*args, **kwargs).clone()))
            alone = out.numel() == 1 and out.dtype in (torch.float32, torch.float64, torch.int64, torch.bool)
            self._lower(
                torch.ops.aten.clone.default, "clone", out, [out.item() if alone else out.clone()], {}, []
            )
            return out
        if op.is_view or Tag.inplace_view in op.tags or op.namespace == "profiler":
            return op(*args, **kwargs)
        if name == "_local_scalar_dense" and not args[0].is_floating_point():
            return self._guard(args[0])
        if Tag.data_dependent_output in op.tags:
            raise Uncapturable("it needs a tensor's value as a plain number")
        given = tensors_in([args, [*kwargs.values()]])
        if Tag.dynamic_output_shape in op.tags and (
            name != "index" or torch.bool in [x.dtype for x in given]
        ):
            raise Uncapturable("a tensor's shape depends on values")
        changed = tensors_in([args[at] if at < len(args) else kwargs.get(key) for at, key in changes])
        for buffer in {*map(graph.buffer, changed)} - graph.temporary - self.written.keys():
            self.written[buffer] = graph.storages[buffer].clone()
        if random := Tag.nondeterministic_seeded in op.tags:
            if kwargs.get("generator") is not None:
                raise Uncapturable("it draws from a generator of its own")
            self.check_generator()

        out, found = op(*args, **kwargs), {*map(graph.buffer, given)}
        self.drawn = torch.get_rng_state() if random else self.drawn
        made = {*map(graph.buffer, tensors_in(out))} - found
        graph.temporary |= made
        if (made or changed) and name not in _SHAPES_ONLY:
            self._lower(op, name, out, args, kwargs, changed + [self._generator] * random)
        return out

    def _lower(self, op: Any, name: str, out: Any, args: Any, kwargs: Any, changed: list[Tensor]) -> None:
        graph, before = self.graph, len(self.graph.instructions)
        try:
            if "out" in kwargs:
                raise Unsupported
            lower(graph, name, out, args, kwargs, self._generator)
        except (Unsupported, TypeError):
            results, read = tensors_in(out), tensors_in([args, [*kwargs.values()]])
            call = op, torch.is_grad_enabled(), *mapped(graph.operand, Tensor, (args, kwargs, results))
            operands = tuple(map(graph.operand, changed + results)), tuple(map(graph.operand, read))
            graph.instructions[before:] = [Instruction("torch", *operands, call=call)]

    def _guard(self, tensor: Tensor) -> int:
        if self._guards == len(self.answers):
            self.answers.append(int(tensor) if tensor.dtype != torch.bool else bool(tensor))
        answer = self.answers[self._guards]
        self.graph.emit("guard", [], [tensor, self.graph.constant(torch.float64, answer)], (), self._guards)
        self._guards += 1
        return answer


@cache
def _described(op: Any) -> tuple[str, list[tuple[int, str]]]:
    """An operation's name, and the places and names of the arguments that it changes."""
    name = op.overloadpacket.__name__ if op.namespace == "aten" else str(op)
    unmarked = ("running_mean", "running_var") if name == "native_batch_norm" else ()
    arguments = enumerate(op._schema.arguments)
    return name, [(at, each.name) for at, each in arguments if each.is_write or each.name in unmarked]


class _Numbers(TorchFunctionMode):
    """Keeps a tensor's values from leaving torch unseen."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "item":
            return Number.of(args[0])
        if name in _OUT_OF_TORCH:
            raise Uncapturable("it takes a tensor's values out of torch")
        if name == "__bool__" and args[0].dtype != torch.bool:
            args = (args[0] != 0,)
        if type(kwargs.get(key := _SCALED_BY.get(name.removesuffix("_"), ""))) is Number:
            args = args[0], args[1] * _in_arithmetic(kwargs.pop(key)), *args[2:]
        return function(*mapped(_in_arithmetic, Number, args), **mapped(_in_arithmetic, Number, kwargs))


def _in_arithmetic(number: Number) -> Tensor:
    """A Python number never widens a tensor to float64."""
    return number.tensor.float() if isinstance(number, float) else number.tensor


class _Unprintable:
    """Stands for a stream. Whoever keeps it past the recording gets the stream."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if self in (sys.stdout, sys.stderr):
            raise Uncapturable("it prints")
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _stop_at_breakpoint(*args: Any, **kwargs: Any) -> NoReturn:
    raise Uncapturable("it has a breakpoint")
