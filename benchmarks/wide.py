"""Wide networks, where the time should be that of the matrix products alone."""

from itertools import pairwise

import torch
from trustlab.engine.adam import Adam
from trustlab.engine.network import Network
from trustlab.engine.stack import Stack

from benchmarks.speed import PACK, bare_updates, operations
from benchmarks.timing import Slice, race, spread, table, timed
from trustlab.engine.native.layout import Layout

MINIBATCH = 256
BLAS = "The products alone, in torch's BLAS"


def products(layout: Layout) -> Slice:
    """Those of one minibatch step, forward and back, into tensors that are already there."""
    jobs = []
    for mlp in (layout.actor, layout.critic):
        for depth, (inputs, outputs) in enumerate(pairwise(mlp.widths)):
            x, weights, y = (
                torch.rand(MINIBATCH, inputs),
                torch.rand(inputs, outputs),
                torch.rand(MINIBATCH, outputs),
            )
            jobs += [(x, weights, y.clone()), (x.T, y, weights.clone()), (y, weights.T, x.clone())][
                : 2 + bool(depth)
            ]

    def work() -> int:
        for left, right, out in jobs * PACK:
            torch.mm(left, right, out=out)
        return PACK

    return timed(work)


def own_steps(layout: Layout) -> Slice:
    """Whole minibatch steps of the same two networks as a user's modules, under a squared error."""

    def build(widths: tuple[int, ...]) -> torch.nn.Module:
        layers = [layer for shape in pairwise(widths) for layer in (torch.nn.Linear(*shape), torch.nn.Tanh())]
        return torch.nn.Sequential(*layers[:-1])

    stack, x = Stack(range(PACK)), torch.rand(PACK, MINIBATCH, layout.features)
    actor = Network(stack, "actor", lambda: build(layout.actor.widths))
    critic = Network(stack, "critic", lambda: build(layout.critic.widths))
    adam = Adam(stack, "adam", [actor, critic], 1e-6, max_grad_norm=0.5)
    step = stack.map(lambda x: adam.minimize(actor(x).square().mean() + critic(x).square().mean()))
    for _ in range(16):  # The first calls keep copies, to be undone.
        step(x[:, :1])

    def work() -> int:
        step(x)
        return PACK

    return timed(work)


def wide(repeats: int, jax_python: str | None) -> None:
    """A minibatch step of 256 on wide networks, against the BLAS on the same products."""
    rows = []
    for width in (256, 512):
        layout = Layout(17, 2, "categorical", (width, width), (width, width))
        contenders = {
            "Built-in PPO": bare_updates(layout, MINIBATCH, epochs=4, calls=1, minibatch=MINIBATCH),
            "Own networks and loss": own_steps(layout),
            BLAS: products(layout),
        }
        times, count = race(contenders, repeats), MINIBATCH * operations(layout)[1]
        rows += [
            [f"2×{width}", name, spread(1e-9 * count / own), spread(100 * times[BLAS] / own, "%")]
            for name, own in times.items()
        ]
    table(["Networks", "Work", "GFLOP/s", "Share of the BLAS's rate"], rows)
