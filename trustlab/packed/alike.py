"""Keeps a run's bits from depending on its pack, whatever torch functions are applied to it.

Torch does the last few elements of a tensor with other code than the rest, and picks its matrix and
convolution routines by size and alignment. So only the functions known to be safe are left to vmap.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.overrides import TorchFunctionMode

from trustlab.packed.axis import Axis, Outside, is_hidden, map_leaves, map_tensors
from trustlab.packed.noise import SEEDED, Noise, own_generator


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SAFE = _names("""
    __get__ __getitem__ size dim numel is_floating_point is_contiguous
    float double long int bool to type_as detach clone contiguous
    view view_as reshape reshape_as flatten unflatten squeeze unsqueeze expand expand_as broadcast_to
    broadcast_tensors permute transpose t movedim swapaxes narrow select chunk split unbind cat concat
    concatenate stack repeat tile flip roll pad gather index_select take_along_dim masked_fill where
    zeros_like ones_like full_like empty_like new_zeros new_ones new_full new_empty new_tensor as_tensor
    tensor add sub mul div neg abs sign square sqrt reciprocal exp log floor ceil round
    relu relu6 leaky_relu hardtanh clamp clamp_min clamp_max clip minimum maximum nan_to_num
    eq ne lt le gt ge logical_and logical_or logical_not isfinite isnan isinf any all
    sum mean std var min max amin amax argmin argmax cumsum softmax log_softmax logsumexp mse_loss l1_loss
""")
_REFUSED = _names(
    "item tolist numpy cpu backward grad nonzero masked_select unique equal allclose is_nonzero"
)
"""Left to vmap too, which refuses them for a pack of any size."""
_ELEMENTWISE = _names("""
    tanh sigmoid logsigmoid log_sigmoid softplus elu selu celu gelu silu mish hardswish hardsigmoid softsign
    pow __pow__ __rpow__ rsqrt log1p expm1 log2 log10 exp2 logit erf erfc erfinv sin cos tan asin acos atan
    sinh cosh asinh acosh atanh lgamma digamma atan2 logaddexp lerp xlogy hypot
""")
_LOSSES = _names("smooth_l1_loss huber_loss binary_cross_entropy_with_logits")
"""Elementwise, and then reduced."""
_KEEPS_STATISTICS = _names("batch_norm instance_norm")
_WHOLE = 64
"""A multiple of the numbers that any of torch's vector loops takes at once."""


class EachRunAlike(TorchFunctionMode):
    def __init__(self, axis: Axis, noise: Noise) -> None:
        super().__init__()
        self._axis, self._noise = axis, noise
        self._exact = noise.device.type == "cpu"

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = function.__name__, kwargs or {}
        if name.removesuffix("_") in _SAFE and "alpha" not in kwargs:
            return function(*args, **kwargs)
        if name in SEEDED or name == "normal_":
            if (drawn := self._noise.draw(self._axis, name, args, kwargs)) is not None:
                return drawn
            if name in SEEDED:
                return self._in_turn(function, args, kwargs, seeded=True)
        if not self._exact or name in _REFUSED:
            return function(*args, **kwargs)
        if name in _ELEMENTWISE and _can_be_padded(args, kwargs):
            return self._in_whole_vectors(function, args, kwargs)
        if (
            name in _LOSSES
            and _can_be_padded(args, kwargs)
            and kwargs.get("reduction") in ("mean", "sum", "none")
        ):
            losses = self._in_whole_vectors(function, args, kwargs | {"reduction": "none"})
            return losses if kwargs["reduction"] == "none" else getattr(losses, kwargs["reduction"])()
        if (
            name.endswith("_")
            and hasattr(Tensor, name[:-1])
            and name[:-1] not in SEEDED
            and is_hidden(args[0])
        ):
            return args[0].copy_(
                self.__torch_function__(
                    getattr(Tensor, name[:-1]), types, (args[0].clone(), *args[1:]), kwargs
                )
            )
        if name.endswith("_") and name not in ("__matmul__", "__rmatmul__", "__pow__", "__rpow__"):
            return function(*args, **kwargs)  # Operators and properties.
        found: list[bool] = []
        map_tensors(
            lambda tensor: found.append(is_hidden(tensor) and tensor.is_floating_point()), (args, kwargs)
        )
        return (
            self._in_turn(function, args, kwargs, seeded=False) if any(found) else function(*args, **kwargs)
        )

    def _in_whole_vectors(self, function: Callable[..., Tensor], args: Any, kwargs: Any) -> Tensor:
        tensors = [arg for arg in args if isinstance(arg, Tensor)]
        stacked = [
            self._axis.show(x) for x in (torch.broadcast_tensors(*tensors) if tensors[1:] else tensors)
        ]
        shape, count = stacked[0].shape, stacked[0].numel()
        if all(x.is_contiguous() for x in stacked) and count // shape[0] % _WHOLE == 0:
            return function(*args, **kwargs)
        padded = (pad(x.reshape(-1), (0, -count % _WHOLE), value=0.5) for x in stacked)
        result = function(*(next(padded) if isinstance(arg, Tensor) else arg for arg in args), **kwargs)
        result = self._axis.hide(result[:count].view(shape))
        return args[0].copy_(result) if kwargs.get("inplace") else result

    def _in_turn(self, function: Any, args: Any, kwargs: Any, seeded: bool) -> Any:
        """Calls the function for each run, on copies that are aligned as they would be for a run alone."""
        axis, copies = self._axis, function.__name__ not in _KEEPS_STATISTICS
        apart = map_tensors(lambda x: _Apart(axis.show(x), copies) if is_hidden(x) else x, (args, kwargs))

        def call(run: int) -> Any:
            own = map_leaves(lambda leaf: leaf.of(run) if isinstance(leaf, _Apart) else leaf, apart)
            return function(*own[0], **own[1])

        if seeded:
            with Outside(), own_generator(self._noise.device) as seed:
                results = [(seed(rng), call(run))[1] for run, rng in enumerate(self._noise.streams)]
        else:
            results = [call(run) for run in range(axis.runs)]
        if not isinstance(results[0], Tensor | tuple | list):
            return function(*args, **kwargs)
        joined = map_leaves(
            lambda *x: axis.hide(torch.stack(x)) if isinstance(x[0], Tensor) else x[0], *results
        )
        return args[0].copy_(joined) if kwargs.get("inplace") else joined


class _Apart:
    def __init__(self, stacked: Tensor, copies: bool) -> None:
        self._rows, self._copies = stacked.unbind(), copies

    def of(self, run: int) -> Tensor:
        return self._rows[run].clone() if self._copies else self._rows[run]


def _can_be_padded(args: Any, kwargs: Any) -> bool:
    """Whether a run's tensor is among the arguments, and every tensor is a positional one of floats."""
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    named = any(isinstance(value, Tensor) for value in kwargs.values())
    return any(map(is_hidden, tensors)) and all(x.dtype == torch.float32 for x in tensors) and not named
