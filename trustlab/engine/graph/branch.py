"""Records the way that one call of a function goes, and leaves the run as it found it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from trustlab.engine.graph.inventory import Backup, Inventory
from trustlab.engine.graph.numbers import Number, Uncapturable, as_tensor
from trustlab.engine.graph.program import Program, drawing_from
from trustlab.engine.graph.recorder import Recorder
from trustlab.engine.state import Path, assign
from trustlab.engine.tracebacks import users_line


class Subject(NamedTuple):
    """The run that a function is recorded on."""

    root: Any
    generator: Tensor
    slots: dict[Path, Tensor]
    """Where programs keep the Python numbers that change between calls."""
    tensors: Callable[[], Mapping[Any, Tensor]]
    """By name, all that the function may find: those, the root's, and its inputs and outputs."""


class Branch(NamedTuple):
    """One way through a function. Unless it is `whole`, a call that goes this way is left to Python."""

    program: Program
    found: list[Any]
    """For each buffer that the program finds, its name in any run, or a storage that all runs share."""
    answers: tuple[int, ...]
    whole: bool
    obstacle: str = ""
    """Why not, unless it only changes the run's structure, as an optimiser's first step does."""
    varying: tuple[Path, ...] = ()
    """Numbers that it changes, and that have no slot yet."""
    carries: bool = False
    """Whether the obstacle is state that other branches would miss too."""
    raised: bool = False
    """Whether it is an error, which may be of this run's numbers alone."""


def capture(call: Callable[[], None], subject: Subject, answers: Sequence[int] = ()) -> Branch:
    """Records twice.

    A call that depends on what can't be seen, or on the gradients left by the last, differs.
    """
    first, gradients = _record(call, subject, answers, {})
    if first.whole:
        second = _record(call, subject, first.answers, gradients)[0]
        if not second.whole or second.program.signature() != first.program.signature():
            cause = "it uses an earlier update's gradients" if gradients else "two calls on one state differ"
            return first._replace(whole=False, obstacle=cause, carries=True)
    return first


def _record(
    call: Callable[[], None], subject: Subject, answers: Sequence[int], gradients: dict[Tensor, Tensor]
) -> tuple[Branch, dict[Tensor, Tensor]]:
    """With the gradients that the call leaves."""
    backup, recorder = Backup(Inventory(subject.root)), Recorder(subject.generator, answers)
    whole, raised, obstacle, varying = False, False, "", list[Path]()
    for weights in backup.gradients:
        weights.grad = gradients.get(weights)
    try:
        whole, varying = drawing_from(subject.generator.clone(), lambda: _watch(call, subject, recorder))
    except (Exception, Uncapturable) as error:  # A true fault is raised when the call is made in earnest.
        raised = isinstance(error, Exception)
        cause = str(error).partition("\n")[0][:200]
        obstacle = f"at {line}, {cause}" if (line := users_line(error)) else cause
    finally:
        obstacle = obstacle or backup.outside_change() or ""
        left: dict[Tensor, Tensor] = {
            weights: weights.grad for weights in backup.gradients if weights.grad is not None
        }
        backup.restore()
        recorder.undo()

    graph, names = recorder.graph, {x.untyped_storage()._cdata: name for name, x in subject.tensors().items()}
    if not obstacle and any(graph.storages[at]._cdata not in names for at in recorder.written):
        obstacle = "it changes a tensor that no attribute of the algorithm leads to"
    if carries := whole and any(graph.buffer(weights) not in recorder.written for weights in left):
        obstacle = "it leaves gradients that it takes no step with"
    program = Program(graph, whole := whole and not obstacle)
    found = [names.get(graph.storages[at]._cdata, graph.storages[at]) for at in program.found]
    return Branch(program, found, (*recorder.answers,), whole, obstacle, (*varying,), carries, raised), left


def _watch(call: Callable[[], None], subject: Subject, recorder: Recorder) -> tuple[bool, list[Path]]:
    """Whether a program can do all that the call did, and the numbers that it changed which have no slot."""
    with recorder.watching():
        lent = {path: Number(slot.clone()) for path, slot in subject.slots.items()}
    for path, number in lent.items():
        assign(subject.root, path, number)
    before = Inventory(subject.root)
    with recorder.watching():
        call()
    recorder.check_generator()

    after = Inventory(subject.root)
    changed = after.changed_numbers(before)
    if (varying := [path for path in changed if path not in lent]) or not after.is_like(before):
        return False, varying
    moved, graph = after.moved_tensors(before), recorder.graph
    addresses = [x.untyped_storage()._cdata for x in before.tensors.values()]
    for path in moved:  # A new tensor is copied into the old one, unless something else would see that.
        shared = addresses.count(before.tensors[path].untyped_storage()._cdata) > 1
        stepped = before.values[path] is after.values[path] and before.values[path].requires_grad
        if (shared and not stepped) or graph.buffer(after.tensors[path]) not in graph.temporary:
            return False, []
    with recorder.watching():
        for path in moved:
            before.tensors[path].copy_(after.tensors[path])
        for path in changed:
            subject.slots[path].copy_(as_tensor(after.numbers[path]))
    return True, []
