"""Ordinary torch, captured, does what it does in eager mode.

What can't be captured is named, and stays right.
"""

import math
import random
import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.engine.graphs import Harness, assert_needs_no_python, compared


def mlp(*more):
    return nn.Sequential(nn.Linear(12, 20), *more, nn.Tanh(), nn.Linear(20, 3))


class Averaging(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.level, self.calls = mlp(), torch.zeros(12), 0

    def forward(self, x):
        self.calls += 1
        self.level = self.level + (x.mean(0) - self.level) / self.calls
        return self.layers(x - self.level)


class Sequences(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.embedding, self.memory = nn.Embedding(2, 4), kind(4, 4, batch_first=True)
        self.attention = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.1, batch_first=True)
        self.last = nn.utils.parametrizations.weight_norm(nn.Linear(4, 3))

    def forward(self, x):
        tokens = x.view(-1, 3, 4) + self.embedding((x[:, :3] > 0).long())
        return self.last(self.memory(self.attention(tokens))[0][:, -1])


def convolutional():
    layers = nn.Conv2d(1, 3, 2), nn.GELU(), nn.MaxPool2d(2, 1), nn.Flatten(), nn.Linear(6, 3)
    return nn.Sequential(nn.Unflatten(1, (1, 3, 4)), *layers)


NETWORKS = {
    "batch norm": lambda: mlp(nn.ReLU(), nn.BatchNorm1d(20)),
    "dropout": lambda: mlp(nn.Dropout(0.3), nn.LayerNorm(20)),
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(12, 3)),
    "tied": lambda: nn.Sequential(twice := nn.Linear(12, 12), nn.Tanh(), twice, nn.Linear(12, 3, bias=False)),
    "attributes": Averaging,
    "convolution": convolutional,
    "gru": lambda: Sequences(nn.GRU),
    "lstm": lambda: Sequences(nn.LSTM),
}
OPTIMIZERS = {
    "Adam": {"weight_decay": 0.1, "amsgrad": True},
    "AdamW": {},
    "RAdam": {},
    "NAdam": {},
    "RMSprop": {"momentum": 0.5, "centered": True},
    "SGD": {"momentum": 0.9, "nesterov": True},
    "Adagrad": {},
    "Adamax": {},
}


def learner(network=mlp, optimizer="SGD", **tuning):
    def make():
        module = network()
        made = getattr(torch.optim, optimizer)(module.parameters(), lr=0.01, **tuning)
        return {"network": module, "optimizer": made, "count": torch.tensor(0)}

    return make


def loss_of(root):
    root.count += 1
    return F.mse_loss(root.network(x := torch.randn(7, 12)), x[:, :3])


def step(root, loss=None):
    root.optimizer.zero_grad()
    (loss_of(root) if loss is None else loss).backward()
    nn.utils.clip_grad_norm_(root.network.parameters(), 0.5)
    root.optimizer.step()


@pytest.mark.parametrize("name", NETWORKS)
def test_any_layer_trains_as_in_eager_torch(name):
    assert_needs_no_python(compared(learner(NETWORKS[name]), step))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_any_optimizer_steps_as_in_eager_torch(name):
    assert_needs_no_python(compared(learner(mlp, name, **OPTIMIZERS[name]), step, times=8))


def delayed(root):
    step(root)
    if root.count.item() % 3 == 0:
        root.network[0].reset_parameters()


def after_a_step(root):
    step(root)
    if loss_of(root) > 1:
        step(root)


def annealed(root):
    root.optimizer.param_groups[0]["lr"] = 0.1 * max(0.2, 1 - root.count.item() / 5)
    step(root)


def by_data(root):
    for weights in root.network.parameters():
        weights.data = weights.data * 0.9
    step(root)


def by_turns(root):
    step(root, loss_of(root) * [1, 2][root.count.item() % 2])


@pytest.mark.parametrize("function", [delayed, after_a_step, annealed, by_data, by_turns])
def test_each_branch_is_captured_when_it_is_first_taken(function):
    assert_needs_no_python(compared(learner(), function, times=14))


def test_a_scheduler_is_followed():
    def make():
        made = learner()()
        return made | {"scheduler": torch.optim.lr_scheduler.StepLR(made["optimizer"], 2, 0.5)}

    assert_needs_no_python(compared(make, lambda root: (step(root), root.scheduler.step()), times=9))


def test_a_new_network_and_optimizer_cost_one_call_in_python():
    def resetting(root):
        step(root)
        if root.count % 6 == 0:
            vars(root).update(learner(mlp, "Adam")() | {"count": root.count})

    harness = compared(learner(mlp, "Adam"), resetting, times=14)
    before = harness.calls
    harness.after(6)
    assert (harness.run.notes, harness.calls - before) == ([], 2)  # The reset, and Adam's first step.


LOSSES, CALLS = [], 0


def counting_globally(root):
    global CALLS
    CALLS += 1
    step(root)


def accumulating(root):
    loss_of(root).backward()
    if root.count % 2 == 0:
        root.optimizer.step()
        root.optimizer.zero_grad()


def remembering(root):
    vars(root).setdefault("losses", []).append(loss_of(root).item())


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda root: step(root, loss_of(root) * math.cos(root.count.item() / 9)), "plain number"),
        (
            lambda root: (step(root), print(loss_of(root).item())),
            "line .*, it (prints|turns a number into text)",
        ),
        (lambda root: (step(root), print("here")), "line .*, it prints"),
        (lambda root: (step(root), breakpoint()), "line .*, it has a breakpoint"),
        (lambda root: step(root, (loss := loss_of(root)[None])[loss > 0].sum()), "shape depends on values"),
        (lambda root: step(root, loss_of(root) * float(root.count.numpy())), "out of torch"),
        (lambda root: (torch.manual_seed(3), step(root)), "seeds torch's generator"),
        (lambda root: step(root) if random.random() < 2 else None, "Python's generator"),
        (lambda root: step(root) if np.random.rand() < 2 else None, "NumPy's"),
        (lambda root: LOSSES.append(loss_of(root).detach()), 'the global "LOSSES"'),
        (counting_globally, 'the global "CALLS"'),
        (accumulating, "gradients"),
        (remembering, "attributes keep changing"),
        (lambda root: step(root, loss_of(root) * len(range(root.count))), "over 16 different ways"),
    ],
)
def test_what_cant_be_captured_is_named_and_gives_the_same_results(function, cause, monkeypatch):
    monkeypatch.setenv("PYTHONBREAKPOINT", "0")

    def make():
        return learner(lambda: nn.Linear(12, 3))() | {"code": function}

    harness = compared(make, function, times=19 if "16" in cause else 11)
    (note,) = harness.run.notes
    assert re.search(cause, note)


def test_a_print_appears_once_for_each_call_and_slows_only_its_own_branch(capsys):
    def printing(root):
        step(root)
        if root.count % 5 == 0:
            print(root.count.item())

    harness = Harness(learner(), printing, eager=False)
    harness.after(5)
    before = harness.calls
    harness.after(10)
    assert capsys.readouterr().out == "5\n10\n15\n" and harness.calls - before == 2


def test_an_index_that_goes_out_of_range_in_a_graph_is_raised_at_its_line():
    def indexing(root):
        root.found.copy_(torch.arange(3.0).gather(0, root.count[None]))
        root.count += 1

    harness = Harness(lambda: {"count": torch.tensor(0), "found": torch.zeros(1)}, indexing, eager=False)
    with pytest.raises(RuntimeError, match="out of bounds") as raised:
        harness.after(4)
    assert raised.traceback[-1].name == "indexing" and harness.root.found == 2


def test_a_close_test_goes_the_kernels_way_whichever_way_torch_rounds():
    def make():
        return {"x": torch.randn(500), "theirs": None, "same": torch.tensor(0)}

    def comparing(root):
        if (root.x.tanh() == root.theirs).all():
            root.same += 1

    harness = Harness(lambda: (made := make()) | {"theirs": made["x"].tanh()}, comparing, eager=False)
    harness.after(1)
    assert_needs_no_python(harness)
    assert harness.root.same == 0
