"""Torch's random functions, drawing from each run's own stream."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trustlab.packed.axis import Axis, is_hidden
from trustlab.packed.native import kernels
from trustlab.streams import stream

SEEDED = frozenset(
    """randn rand randn_like rand_like randint randint_like randperm normal bernoulli multinomial poisson
    binomial dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout gumbel_softmax rrelu
    _standard_gamma _sample_dirichlet multi_head_attention_forward scaled_dot_product_attention""".split()  # noqa: SIM905
)
"""Those that are called a run at a time, with torch's generator seeded, unless `Noise.draw` serves them."""


@contextmanager
def own_generator(device: torch.device) -> Iterator[Callable[[np.random.Generator], Any]]:
    """Gives a function that seeds torch's generator from a stream. The generator is put back afterwards."""
    generator = (
        torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
    )
    before = generator.get_state()
    try:
        yield lambda rng: generator.manual_seed(int(rng.bit_generator.random_raw()))
    finally:
        generator.set_state(before)


class Noise:
    def __init__(self, seeds: Sequence[int], device: torch.device, fused: bool) -> None:
        self._streams = [stream(seed, "noise") for seed in seeds]
        self._together = kernels.Generators(self._streams) if fused else None
        self._marks: list[list[Any]] = []
        self.device = device

    @property
    def streams(self) -> list[np.random.Generator]:
        for mark in self._marks:
            if not mark:
                mark += (rng.bit_generator.state for rng in self._streams)
        return self._streams

    @contextmanager
    def marked(self) -> Iterator[Callable[[], None]]:
        """Gives a function that puts the streams back to where they are now. It is free if none is used."""

        def rewind() -> None:
            for rng, state in zip(self._streams, mark, strict=False):
                rng.bit_generator.state = state

        mark: list[Any] = []
        self._marks.append(mark)
        try:
            yield rewind
        finally:
            self._marks.pop()

    def draw(self, axis: Axis, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor | None:
        """The result of the commonest random functions, for the whole pack at once. None for the others."""
        if kwargs.get("dtype") not in (None, torch.float32) or kwargs.get("generator") is not None:
            return None
        if name in ("randn_like", "rand_like") and args and args[0].dtype == torch.float32:
            return self._array(axis, args[0].shape, normal=name == "randn_like")
        if name in ("randn", "rand") and args:
            return self._array(axis, args if isinstance(args[0], int) else args[0], normal=name == "randn")
        if name == "dropout" and kwargs.keys() >= {"p", "training"} and not kwargs.get("inplace"):
            x, rate = args[0], kwargs["p"]
            if not kwargs["training"] or rate == 0:
                return x
            return x * (
                (self._array(axis, x.shape, normal=False) >= rate) * (1 / (1 - rate) if rate < 1 else 0.0)
            )
        if name == "normal_" and len(args) == 1 and not kwargs:
            drawn = self._array(axis, args[0].shape, normal=True)
            if is_hidden(args[0]):
                return args[0].copy_(drawn)
            # A tensor that the runs share can't take their noise, but `Normal.rsample` uses only the result.
            return drawn if sys._getframe(2).f_code.co_name == "_standard_normal" else None
        return None

    def _array(self, axis: Axis, shape: Sequence[int], normal: bool) -> Tensor:
        streams = self.streams  # Reading them sets any marks.
        if self._together:
            return axis.hide(torch.from_numpy(self._together(shape, normal)))
        drawn = np.empty((axis.runs, 1, *shape), np.float32)
        for rng, own in zip(streams, drawn, strict=True):
            (rng.standard_normal if normal else rng.random)(dtype=np.float32, out=own)
        return axis.hide(torch.from_numpy(drawn[:, 0]).to(self.device))
