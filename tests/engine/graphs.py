"""Any function of a run's attributes, called through captured graphs or in eager torch."""

from types import SimpleNamespace

import numpy as np
import torch

from trustlab.engine.graph.capture import Arena, CapturedRun, Function
from trustlab.engine.state import walk


def raise_it(run, error):
    raise error


class Harness:
    def __init__(self, make, function, eager):
        with torch.random.fork_rng([]):
            torch.manual_seed(1)
            self.root, self.calls = SimpleNamespace(**make()), 0
            self.run = CapturedRun(self.root, torch.default_generator, {}, lambda: 0, eager)

        def body(run):
            self.calls += 1
            function(self.root)

        self.call = Function("update", body, [self.run], np.zeros(1, bool), Arena(), raise_it)

    def after(self, times):
        self.call(times=times)
        self.run.sync_numbers()
        kept = torch.Tensor | int | float
        return {path: x for path, x in walk(self.root) if isinstance(x, kept)}

    def left_to_torch(self):
        programs = (branch.program for each in self.call._known.values() for branch in each)
        return {call[0].overloadpacket.__name__ for program in programs for call in program.calls}


def compared(make, function, times=4, tolerance=2e-5):
    """The captured harness, once it has given what eager torch does."""
    captured, eager = (Harness(make, function, eager) for eager in (False, True))
    ours, theirs = captured.after(times), eager.after(times)
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=tolerance, equal_nan=True)
    return captured


def assert_needs_no_python(harness):
    before = harness.calls
    harness.after(3)
    assert (harness.run.notes, harness.calls) == ([], before)
