"""Makes each call of a function by a captured program if one fits it, and else in Python.

Which of the two depends only on the run's own state, so neither its pack nor resuming changes its bits.
"""

import ctypes
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trustlab.engine.graph.branch import Branch, Subject, capture
from trustlab.engine.graph.instructions import KERNELS
from trustlab.engine.graph.inventory import Inventory
from trustlab.engine.graph.numbers import as_tensor
from trustlab.engine.graph.program import Bound, drawing_from
from trustlab.engine.native import binding, library
from trustlab.engine.state import Path, assign
from trustlab.plugin import State

MOST_BRANCHES = 16
FREE_CHANGES, CALLS_A_CHANGE = 8, 200
"""A run may change its structure that often, and once more in that many updates, and still be captured."""
_OTHER_BRANCH, _FAILED = KERNELS.index("other_branch"), KERNELS.index("failed")


class CapturedRun:
    """One run's side of capturing. `io` gives its inputs and outputs, and `updates` its count of those."""

    def __init__(
        self, root: Any, noise: torch.Generator, io: Mapping[str, Tensor], updates: Any, eager: bool
    ) -> None:
        self.root, self.eager, self._io, self._updates = root, eager, io, updates
        self.generator = noise.get_state()
        self._source = torch.default_generator
        if noise.device.type == "cuda":
            self._source = torch.cuda.default_generators[torch.cuda.current_device()]
        self.notes: list[str] = []
        self.functions: list[Callable[[], None]] = []
        """Each makes a function forget this run's programs."""
        self.structure: Hashable = None
        self._slots: dict[Path, Tensor] = {}
        self._branches: dict[str, set[int]] = defaultdict(set)
        self._changes, self._inventory = 0, Inventory(root)
        self.refresh([path for path in self._inventory.numbers if path[-3::2] == ("param_groups", "lr")])

    @property
    def subject(self) -> Subject:
        return Subject(self.root, self.generator, self._slots, self.tensors)

    def tensors(self) -> dict[Any, Tensor]:
        slots = {("", *path): slot for path, slot in self._slots.items()}
        return {**self._inventory.tensors, **slots, **self._io, "generator": self.generator}

    def sync_numbers(self) -> None:
        """Gives Python the numbers that programs have changed."""
        for path, slot in () if self.eager else self._slots.items():
            assign(self.root, path, slot.item())

    def refresh(self, varying: Any = ()) -> None:
        """After Python may have changed the run."""
        if self.eager:
            return
        before, now, slots = self._inventory, Inventory(self.root), self._slots
        alike = now.is_like(before)
        paths = {*slots, *varying, *now.changed_numbers(before)} & now.numbers.keys()
        if not (alike and self.structure) or paths != slots.keys() or now.moved_tensors(before):
            self._slots = {path: as_tensor(now.numbers[path]) for path in sorted(paths)}
            self.structure = now.structure(paths)
            for forget in self.functions:
                forget()
        for path, slot in self._slots.items():
            slot.fill_(now.numbers[path])
        self._inventory, self._changes = now, self._changes + (not alike)
        if self._changes > FREE_CHANGES + self._updates() // CALLS_A_CHANGE:
            self.fall_back_to_eager("its attributes keep changing their shapes, or hold what isn't torch's")

    def in_python(self, call: Callable[[], None], varying: Any = ()) -> None:
        drawing_from(self.generator, call, self._source)
        self.refresh(varying)

    def count(self, function: str, branch: Branch) -> None:
        self._branches[function].add(zlib.crc32(repr(branch.answers).encode()))
        if len(self._branches[function]) > MOST_BRANCHES:
            self.fall_back_to_eager(f"its {function} goes over {MOST_BRANCHES} different ways")

    def note(self, cause: str) -> None:
        self.notes = self.notes or [f"Its code runs in eager torch, which is many times slower: {cause}."]

    def fall_back_to_eager(self, cause: str) -> None:
        self.sync_numbers()
        self.note(cause)
        self.eager = True
        for forget in self.functions:
            forget()

    def get_state(self) -> State:
        return {
            "generator": self.generator.numpy().copy(),
            "branches": {name: sorted(each) for name, each in self._branches.items()},
            "changes": self._changes,
            "varying": [[*path] for path in self._slots],
            "notes": [*self.notes],
            "eager": self.eager,
        }

    def set_state(self, state: State) -> None:
        """After the root's."""
        self.eager |= state["eager"]
        self._inventory, self._slots, self.structure = Inventory(self.root), {}, None
        self.refresh([tuple(path) for path in state["varying"]])
        self.generator.copy_(torch.tensor(state["generator"]))
        self._branches.update({name: set(each) for name, each in state["branches"].items()})
        self._changes, self.notes = state["changes"], [*state["notes"]]


class Arena:
    """Memory for temporary tensors, which a pack's programs take in turn."""

    def __init__(self) -> None:
        self._memory = torch.empty(0, dtype=torch.uint8)

    def of(self, size: int) -> Tensor:
        self._memory = self._memory if len(self._memory) >= size else torch.empty(size, dtype=torch.uint8)
        return self._memory


class Function:
    """`body(run)`, for any of a pack's `runs` that aren't `idle`.

    Args:
        name: What its branches are counted under, or nothing if which it takes may depend on the pack.
        failed: Is given the run and the error, if the body raises one.
    """

    def __init__(
        self,
        name: str,
        body: Callable[[int], None],
        runs: list[CapturedRun],
        idle: np.ndarray,
        arena: Arena,
        failed: Callable[[int, Exception], None],
    ) -> None:
        self._name, self._body, self._runs, self._idle, self._arena = name, body, runs, idle, arena
        self._failed, self._errors = failed, list[BaseException]()
        self._known: dict[Hashable, list[Branch]] = defaultdict(list)
        """By the structure of the runs that they serve."""
        self._own: list[list[tuple[Branch, Bound]]] = [[] for _ in runs]
        self._rows = np.zeros((len(runs), MOST_BRANCHES + 2), np.int64)
        self._table = binding.struct(self._rows, idle, self._rows.shape[1], 0, 0)
        self._run_calls: Any = None if all(each.eager for each in runs) else library.load().run_calls
        for at, each in enumerate(runs):
            each.functions.append(partial(self._keep, at, []))

    def __call__(self, run: int | None = None, times: int = 1) -> None:
        """Calls it that many `times` for the `run`, or for each in turn."""
        at, stop = (0, len(self._runs) * times) if run is None else (run * times, (run + 1) * times)
        while at < stop:
            if self._run_calls and (at := self._run_calls(self._table, at, stop, times)) == stop:
                return
            try:
                self._unfinished(at // times)
            except Exception as error:
                self._failed(at // times, error)
            at += 1

    def _unfinished(self, at: int) -> None:
        """Makes a call that none of the run's programs has."""
        run, call, branch = self._runs[at], partial(self._body, at), None
        if self._idle[at]:
            return
        run.sync_numbers()
        if not run.eager and self._table[3] == _OTHER_BRANCH and len(self._own[at]) <= MOST_BRANCHES:
            branch = self._find(at, call)
            if branch.carries:
                run.fall_back_to_eager(branch.obstacle)
            if self._name:
                run.count(self._name, branch)
            if branch.whole and self._table[3] != _FAILED:
                return
        failed = not run.eager and self._table[3] == _FAILED
        run.in_python(call, branch.varying if branch else ())
        if branch and branch.obstacle:
            run.note(branch.obstacle)
        if failed:  # The call above should have raised it, at the user's own line.
            raise self._errors.pop() if self._errors else IndexError("an index is out of range")

    def _find(self, at: int, call: Callable[[], None]) -> Branch:
        """The branch that this call takes, which it has then taken."""
        known, own = self._known[self._runs[at].structure], self._own[at]
        for branch in known:
            if not any(branch is each for each, _ in own) and self._tried(at, branch):
                return branch
        answers: tuple[int, ...] = ()
        while not (branch := capture(call, self._runs[at].subject, answers)).carries:
            if not (branch.raised or any(branch.answers == each.answers for each in known)):
                known.append(branch)
            if self._tried(at, branch):
                break
            guard = self._table[4]  # The kernels rounded a close test the other way.
            if guard < len(answers) or not isinstance(branch.answers[guard], bool):
                return branch._replace(whole=False)
            answers = (*branch.answers[:guard], not branch.answers[guard])
        return branch

    def _tried(self, at: int, branch: Branch) -> bool:
        run, before = self._runs[at], self._own[at]
        tensors = run.tensors()
        memory = [tensors[x].untyped_storage() if isinstance(x, str | tuple) else x for x in branch.found]
        arena = self._arena.of(branch.program.arena_size)
        added = branch, Bound(branch.program, memory, arena, run.generator, self._errors)
        self._keep(at, [added])
        self._run_calls(self._table, at, at + 1, 1)
        self._keep(at, before if (missed := self._table[3] == _OTHER_BRANCH) else [*before, added])
        return not missed

    def _keep(self, at: int, programs: list[tuple[Branch, Bound]]) -> None:
        self._own[at], self._rows[at] = programs, 0
        self._rows[at, : len(programs)] = [ctypes.addressof(bound.struct) for _, bound in programs]
