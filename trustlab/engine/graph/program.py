"""From a recorded graph to code for the kernels, and that code with one run's memory."""

import ctypes
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tag, Tensor

from trustlab.engine.graph.instructions import (
    CONSTANTS,
    FUNCTIONS,
    KERNELS,
    NOWHERE,
    RANK,
    TYPES,
    Graph,
    Instruction,
    Operand,
)
from trustlab.engine.graph.recorder import mapped, tensors_in
from trustlab.engine.native import binding

ARENA = 2
"""The place in a program's table of the memory that its temporary buffers share."""
_FINISHES = {
    FUNCTIONS.index(name): at for at, name in enumerate(["tanh", "relu", "undo_tanh", "undo_relu"], 2)
}
"""As `Finish` in matrix.h."""


class Program:
    """Serves any run whose tensors have the shapes of the recorded run's.

    Args:
        graph: As recorded.
        whole: Whether that is the whole call. If not, the program only tells whether a call goes that way.
    """

    def __init__(self, graph: Graph, whole: bool) -> None:
        needed = _needed(graph.instructions, graph.temporary, whole)
        early, late = _guards_first(needed, graph.temporary)
        saving, undoing = _backups(graph, late, whole)
        ending = [Instruction("finished")] if whole else [*undoing, Instruction("needs_python")]
        body = early + saving + _fused(late, graph) + ending
        self.instructions = instructions = [*body, *undoing, Instruction("other_branch")]
        offsets, self.arena_size = _lay_out(instructions, graph)
        used = (x.buffer for each in instructions for x in each.outputs + each.inputs)
        self.found = [at for at in dict.fromkeys(used) if at > CONSTANTS and at not in offsets]
        """The graph's buffers that outlive a call."""
        self._places = {NOWHERE: (NOWHERE, 0), CONSTANTS: (CONSTANTS, 0)}
        self._places |= {at: (ARENA, offset) for at, offset in offsets.items()}
        self._places |= {at: (place, 0) for place, at in enumerate(self.found, ARENA + 1)}
        self.constants = np.frombuffer(bytes(graph.constants) or b"0", np.uint8)
        self.calls = [mapped(self._placed, Operand, each.call) for each in instructions if each.call]
        self.code = self._encode(len(early), len(body))

    def signature(self) -> Any:
        return self.code.tobytes(), self.constants.tobytes(), repr(self.calls)

    def _placed(self, x: Operand) -> Operand:
        place, offset = self._places[x.buffer]
        return x._replace(buffer=place, offset=offset + x.offset)

    def _encode(self, early: int, undoing: int) -> np.ndarray:
        encoded, calls = [], iter(range(len(self.calls)))
        for each in self.instructions:
            operands = [] if each.call else [*map(self._placed, each.outputs + each.inputs)]
            function = next(calls) if each.call else each.function
            words = [KERNELS.index(each.kernel), function, len(operands), *_padded(each.shape)]
            for x in operands:
                words += x.buffer, x.offset, TYPES.index(x.dtype), *_padded(x.strides)
            encoded.append(words)
        starts = list(accumulate(map(len, encoded), initial=0))
        for at, each in enumerate(self.instructions):
            if each.kernel == "guard":
                encoded[at][3] = starts[-2 if at < early else undoing]
        return np.array([word for words in encoded for word in words], np.int32)


class Bound:
    """A program with the `storages` that it finds in one run. `errors` gains what torch raises in it."""

    def __init__(
        self, program: Program, storages: Sequence[Any], arena: Tensor, generator: Tensor, errors: list[Any]
    ) -> None:
        memory: list[Any] = [None, None, arena.untyped_storage(), *storages]

        def view(x: Operand) -> Tensor:
            return torch.empty(0, dtype=x.dtype).set_(
                memory[x.buffer], x.offset // x.dtype.itemsize, x.shape, x.strides
            )

        calls = mapped(view, Operand, program.calls)
        callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(
            partial(_call_torch, calls, generator, errors)
        )
        table = binding.struct(None, program.constants, *(each.data_ptr() for each in memory[ARENA:]))
        self.struct = binding.struct(program.code, table, ctypes.cast(callback, ctypes.c_void_p).value)
        self._alive = memory, callback


def _call_torch(calls: list[Any], generator: Tensor, errors: list[Any], number: int) -> bool:
    op, gradients, args, kwargs, places = calls[number]
    try:
        with torch.set_grad_enabled(gradients):
            call = partial(op, *args, **kwargs)
            results = drawing_from(generator, call) if Tag.nondeterministic_seeded in op.tags else call()
        for place, result in zip(places, tensors_in(results), strict=True):
            if place.data_ptr() != result.data_ptr():
                place.copy_(result)
    except BaseException as error:  # Nothing can be raised through C.
        errors.append(error)
        return False
    return True


def drawing_from(state: Tensor, function: Callable[[], Any], generator: Any = torch.default_generator) -> Any:
    """Calls `function` with the `generator` in that `state`, which it moves on."""
    outer = generator.get_state()
    generator.set_state(state)
    try:
        return function()
    finally:
        state.copy_(generator.get_state())
        generator.set_state(outer)


def _padded(numbers: Sequence[int]) -> list[int]:
    return [*numbers, *[0] * RANK][:RANK]


def _buffers(operands: Sequence[Operand]) -> set[int]:
    return {x.buffer for x in operands} - {NOWHERE, CONSTANTS}


def _needed(instructions: list[Instruction], temporary: set[int], effects: bool) -> list[Instruction]:
    """Those that a guard depends on and, with `effects`, those that a lasting buffer does."""
    live: set[int] = set()
    kept = []
    for each in reversed(instructions):
        written = _buffers(each.outputs)
        if each.kernel == "guard" or written & live or (effects and written - temporary):
            live |= _buffers(each.inputs) | written
            kept.append(each)
    return kept[::-1]


def _guards_first(instructions: list[Instruction], temporary: set[int]) -> tuple[list[Any], list[Any]]:
    """Parts off what can tell the branch before anything is changed, such as a test of the count of steps."""
    wanted = {*map(id, _needed(instructions, temporary, effects=False))}
    early, late, read, written = [], [], set[int](), set[int]()
    for each in instructions:
        inputs, outputs = _buffers(each.inputs), _buffers(each.outputs)
        free = outputs <= temporary and not (inputs | outputs) & written and not outputs & read
        if id(each) in wanted and free and each.kernel not in ("torch", "index"):  # These two may fail.
            early.append(each)
        else:
            late.append(each)
            read, written = read | inputs, written | outputs
    return early, late


def _backups(graph: Graph, instructions: list[Instruction], whole: bool) -> tuple[list[Any], list[Any]]:
    """What saves, and what puts back, the lasting buffers that change before the last guard."""
    last = max((at for at, each in enumerate(instructions) if each.kernel == "guard"), default=0)
    changed = {x.buffer: None for each in instructions[: last if whole else None] for x in each.outputs}
    saving, undoing = [], []
    for buffer in (at for at in changed if at not in graph.temporary):
        size = (graph.storages[buffer].nbytes(),)
        lasting, copy = (Operand(buffer),), (graph.operand(graph.empty(size, torch.uint8)),)
        saving.append(Instruction("copy_bytes", copy, lasting, size))
        undoing.append(Instruction("copy_bytes", lasting, copy, size))
    return saving, undoing


def _fused(instructions: list[Instruction], graph: Graph) -> list[Instruction]:
    """Has a layer apply the activation after it, or its derivative, while its sums are in registers."""
    uses, result = defaultdict(list), list(instructions)
    for at, each in enumerate(instructions):
        for buffer in _buffers(each.outputs + each.inputs):
            uses[buffer].append(at)
    for at, layer in enumerate(instructions):
        if layer.kernel not in ("product", "layer_norm") or not (later := uses[layer.outputs[0].buffer][1:]):
            continue
        sums, then = layer.outputs[0], instructions[later[0]]
        if then.kernel != "map_floats" or then.function not in _FINISHES or uses[sums.buffer][0] != at:
            continue
        (out,), (first, *results) = then.outputs, then.inputs
        everything = then.shape == (1, 1, 1, math.prod(sums.shape)) and first[:2] == sums[:2]
        dense = all(x.strides[-1] == 1 and x.dtype == torch.float32 for x in (out, *then.inputs))
        unseen = out[:2] == sums[:2] or (len(later) == 1 and uses[out.buffer][0] == later[0])
        between = {x.buffer for each in instructions[at : later[0]] for x in each.outputs}
        ready = not results or (layer.kernel == "product" and results[0].buffer not in between)
        if everything and dense and unseen and ready and {sums.buffer, out.buffer} <= graph.temporary:
            inputs = (*layer.inputs[:-1], *results) if results else layer.inputs
            outputs = (out, *layer.outputs[1:])
            result[at] = layer._replace(outputs=outputs, inputs=inputs, function=_FINISHES[then.function])
            result[later[0]] = Instruction("")
    return [each for each in result if each.kernel]


def _lay_out(instructions: list[Instruction], graph: Graph) -> tuple[dict[int, int], int]:
    """Each temporary buffer's place, and the room for all. It takes the room that was given up last."""
    touched = [[*dict.fromkeys(x.buffer for x in each.inputs + each.outputs)] for each in instructions]
    last = {
        buffer: at for at, buffers in enumerate(touched) for buffer in buffers if buffer in graph.temporary
    }
    sizes = {buffer: -(-graph.storages[buffer].nbytes() // 64) * 64 for buffer in last}
    offsets, free, end = dict[int, int](), defaultdict[int, list[int]](list), 0
    for at, buffers in enumerate(touched):
        for buffer in (each for each in buffers if each in last and each not in offsets):
            if not free[sizes[buffer]]:
                free[sizes[buffer]].append(end)
                end += sizes[buffer] + 64  # Buffers a power of two apart would share the cache's sets.
            offsets[buffer] = free[sizes[buffer]].pop()
        for buffer in (each for each in buffers if last.get(each) == at):
            free[sizes[buffer]].append(offsets[buffer])
    return offsets, end
