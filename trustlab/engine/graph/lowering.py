"""Torch's commonest operations as the kernels' instructions. Torch itself does the others.

A rule takes the graph, the operation's result, and its arguments. If those don't fit, torch does it.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from trustlab.engine.graph.instructions import Expression, Graph, Unsupported, loops

Rule = Callable[..., Any]
WIDEST_VECTOR = 16
FEW_ROWS = 4
LARGEST_PATCH, NUMBERS_IN_CACHE = 128, 2**16
"""Torch's convolutions are faster than a product for patches of more numbers."""


def _add(a: Any, b: Any, alpha: float = 1) -> Expression:
    return ("+", a, b) if alpha == 1 else ("add_product", a, b, alpha)


def _clamp(x: Any, min: Any = None, max: Any = None) -> Expression:
    x = x if min is None else ("max", x, min)
    return x if max is None else ("min", x, max)


def _power(x: Any, exponent: Any) -> Expression:
    simple: Any = {0: 1, 1: x, 2: ("*", x, x), 3: ("*", ("*", x, x), x), 0.5: ("sqrt", x), -1: ("/", 1, x)}
    return simple.get(None if isinstance(exponent, Tensor) else exponent, ("pow", x, exponent))


def _sigmoid(x: Any) -> Expression:
    return "/", 1, ("+", 1, ("exp", ("*", x, -1)))


def _logical(function: str) -> Rule:
    def rule(a: Tensor, b: Tensor) -> Expression:
        if not a.dtype == getattr(b, "dtype", None) == torch.bool:
            raise Unsupported
        return function, a, b

    return rule


def _elu_backward(
    slope: Any, alpha: float, scale: float, inner: float, is_result: bool, x: Any
) -> Expression:
    below = ("+", x, alpha * scale) if is_result else ("*", ("exp", ("*", x, inner)), alpha * scale)
    return "*", slope, ("where", ("<=", x, 0), ("*", below, inner), scale)


POINTWISE: dict[str, Rule] = {
    **{name: partial(lambda *terms: terms, name) for name in ("abs", "sqrt", "exp", "log", "log1p", "tanh")},
    **{name: partial(lambda *terms: terms, name) for name in ("relu", "floor", "expm1", "sin", "cos", "erf")},
    **dict.fromkeys(["clone", "_to_copy"], lambda x, **_: x),
    **dict.fromkeys(["zero", "zeros", "zeros_like", "new_zeros"], lambda *_, **__: 0),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], lambda *_, **__: 1),
    **dict.fromkeys(
        ["fill", "full", "full_like", "new_full", "scalar_tensor"], lambda *given, **_: given[-1]
    ),
    **dict.fromkeys(["sign", "sgn"], lambda x: ("-", ("<", 0, x), ("<", x, 0))),
    **dict.fromkeys(["logical_and", "bitwise_and"], _logical("*")),
    **dict.fromkeys(["logical_or", "bitwise_or"], _logical("max")),
    **dict.fromkeys(["logical_not", "bitwise_not"], lambda x: ("==", _logical("*")(x, x)[1], 0)),
    "copy": lambda _, x, non_blocking=False: x,
    "add": _add,
    "sub": lambda a, b, alpha=1: ("-", a, b) if alpha == 1 else _add(a, b, -alpha),
    "rsub": lambda a, b: ("-", b, a),
    "mul": lambda a, b: ("*", a, b),
    "div": lambda a, b: ("/", a, b),
    "neg": lambda x: ("*", x, -1),
    "reciprocal": lambda x: ("/", 1, x),
    "rsqrt": lambda x: ("/", 1, ("sqrt", x)),
    "pow": _power,
    "remainder": lambda a, b: ("%", a, b),
    "floor_divide": lambda a, b: ("floor", ("+", ("/", ("-", a, ("%", a, b)), b), 0.5)),
    "addcmul": lambda a, b, c, value=1: ("add_product", a, ("*", b, value), c),
    "addcdiv": lambda a, b, c, value=1: _add(a, ("/", b, c), value),
    "lerp": lambda a, b, weight: ("lerp", a, b, weight),
    "maximum": lambda a, b: ("max", a, b),
    "minimum": lambda a, b: ("min", a, b),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, limit: ("min", x, limit),
    "where": lambda condition, a, b: ("where", condition, a, b),
    "masked_fill": lambda x, mask, value: ("where", mask, value, x),
    "lt": lambda a, b: ("<", a, b),
    "le": lambda a, b: ("<=", a, b),
    "gt": lambda a, b: ("<", b, a),
    "ge": lambda a, b: ("<=", b, a),
    "eq": lambda a, b: ("==", a, b),
    "ne": lambda a, b: ("!=", a, b),
    "isnan": lambda x: ("!=", x, x),
    "tanh_backward": lambda slope, y: ("undo_tanh", slope, y),
    "threshold_backward": lambda slope, y, limit: ("undo_relu", slope, ("-", y, limit) if limit else y),
    "sigmoid": _sigmoid,
    "sigmoid_backward": lambda slope, y: ("*", slope, ("*", y, ("-", 1, y))),
    "silu": lambda x: ("*", x, _sigmoid(x)),
    "silu_backward": lambda slope, x: (
        ("*", ("*", slope, _sigmoid(x)), ("add_product", 1, x, ("-", 1, _sigmoid(x))))
    ),
    "softplus": lambda x, beta=1, threshold=20: (
        ("where", ("<", threshold, ("*", x, beta)), x, ("/", ("log1p", ("exp", ("*", x, beta))), beta))
    ),
    "softplus_backward": lambda slope, x, beta, threshold: (
        ("*", slope, ("where", ("<", threshold, ("*", x, beta)), 1, _sigmoid(("*", x, beta))))
    ),
    "elu": lambda x, alpha=1, scale=1, inner=1: (
        ("*", ("where", ("<", 0, x), x, ("*", ("-", ("exp", ("*", x, inner)), 1), alpha)), scale)
    ),
    "elu_backward": _elu_backward,
    "leaky_relu": lambda x, below=0.01: ("where", ("<", 0, x), x, ("*", x, below)),
    "leaky_relu_backward": lambda slope, x, below, _: ("where", ("<", 0, x), slope, ("*", slope, below)),
    "mse_loss_backward": lambda slope, x, y, reduction: (
        ("*", ("-", x, y), ("*", slope, 2 / x.numel() if reduction == 1 else 2))
    ),
}
"""From an operation's arguments to its result."""


def _reduce(how: str, graph: Graph, out: Tensor, x: Tensor, dims: Any = None, keepdim: bool = False) -> None:
    graph.reduced(how, x, dims, out)


def _mean(graph: Graph, out: Tensor, x: Expression, dims: Any = None, keepdim: bool = False) -> None:
    x = graph.floats(x, lambda _: True)
    graph.reduced("sum", x, dims, out)
    graph.assign(out, ("/", out, x.numel() // out.numel()))


def _extreme(how: str, graph: Graph, out: Any, x: Tensor, dim: Any = None, keepdim: bool = False) -> None:
    values, *places = out if isinstance(out, tuple) else (out,)
    graph.reduced(f"a{how}", x, dim, values)
    for each in places:
        graph.reduced(f"arg{how}", x, dim, each)


def _truth(how: str, graph: Graph, out: Tensor, x: Tensor, dims: Any = None, keepdim: bool = False) -> None:
    graph.assign(out, graph.reduced(how, ("!=", x, 0), dims).view(out.shape))


def _norm(
    graph: Graph, out: Tensor, x: Tensor, order: float = 2, dims: Any = None, keep: bool = False
) -> None:
    if order != 2:
        raise Unsupported
    graph.reduced("squares", x, dims, out)
    graph.assign(out, ("sqrt", out))


def _spread(root: bool, graph: Graph, out: Tensor, x: Tensor, dims: Any = None, **how: Any) -> None:
    sums = graph.reduced("sum", x, dims)
    count, correction = x.numel() // sums.numel(), how.get("correction")
    graph.reduced("squares", ("-", x, ("/", sums, count)), dims, out)
    variance = "/", out, max(0, count - (1 if correction is None else correction))
    graph.assign(out, ("sqrt", variance) if root else variance)


def _softmax(log: bool, graph: Graph, out: Tensor, x: Tensor, dim: int, _: bool) -> None:
    shifted = graph.value(("-", x, graph.reduced("amax", x, dim)))
    total = graph.reduced("sum", odds := graph.value(("exp", shifted)), dim)
    graph.assign(out, ("-", shifted, ("log", total)) if log else ("/", odds, total))


def _softmax_backward(
    log: bool, graph: Graph, out: Tensor, slope: Tensor, y: Tensor, dim: int, _: Any
) -> None:
    total = graph.reduced("sum", slope if log else ("*", slope, y), dim)
    graph.assign(out, ("-", slope, ("*", ("exp", y), total)) if log else ("*", y, ("-", slope, total)))


def _logsumexp(graph: Graph, out: Tensor, x: Tensor, dims: Any, keepdim: bool = False) -> None:
    largest = graph.reduced("amax", x, dims)
    largest = graph.value(("where", ("==", ("abs", largest), math.inf), 0, largest))
    total = graph.reduced("sum", ("exp", ("-", x, largest)), dims)
    graph.assign(out.view(total.shape), ("+", ("log", total), largest))


def _squared_error(graph: Graph, out: Tensor, x: Tensor, y: Tensor, reduction: int = 1) -> None:
    error = graph.floats(("-", x, y))
    if reduction:
        graph.assign(out, ("/", graph.reduced("squares", error).view(()), x.numel() if reduction == 1 else 1))
    else:
        graph.assign(out, ("*", error, error))


def _cat(graph: Graph, out: Tensor, parts: list[Tensor], dim: int = 0) -> None:
    parts = [part for part in parts if part.numel()]
    for place, part in zip(out.split([part.shape[dim] for part in parts], dim), parts, strict=True):
        graph.assign(place, part)


def _pad(graph: Graph, out: Tensor, x: Tensor, widths: list[int], value: float = 0) -> None:
    """A negative width cuts."""
    graph.assign(out, value)
    for at, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True), 1):
        x = x.narrow(-at, max(0, -before), x.shape[-at] + min(0, before) + min(0, after))
        out = out.narrow(-at, max(0, before), x.shape[-at])
    graph.assign(out, x)


def _view_backward(view: Rule, graph: Graph, out: Tensor, slope: Tensor, _: Any, *where: Any) -> None:
    graph.assign(out, 0)
    graph.assign(view(out, *where), slope)


def _index(
    how: int, graph: Graph, out: Tensor, x: Tensor, dim: int, index: Tensor, source: Any = None
) -> None:
    """Gathers, scatters or adds, as `how` is 0, 1 or 2."""
    given = source if how else x
    if not isinstance(given, Tensor) or not x.ndim == index.ndim == given.ndim > 0 or not index.numel():
        raise Unsupported
    if index.dtype != torch.int64 or (how == 2 and x.dtype != torch.float32):
        raise Unsupported
    if how and out is not x:
        graph.assign(out, x)
    operands, along = [graph.operand(each) for each in (out, index, given)], out if how else x
    strides = list(along.stride())
    strides[dim] = 0
    operands[0 if how else 2] = graph.operand(along)._replace(strides=tuple(strides))
    shape, (target, *read) = loops(index.shape, operands)
    axis = graph.constant(torch.int64, along.shape[dim], along.stride(dim))
    graph.emit("index", [target], [*read, axis], shape, how)


def _index_select(graph: Graph, out: Tensor, x: Tensor, dim: int, index: Tensor) -> None:
    if not x.ndim:
        raise Unsupported
    along = [-1 if at == dim % x.ndim else 1 for at in range(x.ndim)]
    _index(0, graph, out, x, dim, index.view(along).expand(out.shape))


def _product(graph: Graph, out: Tensor, left: Tensor, right: Tensor, bias: Tensor | None = None) -> None:
    """Vectors go along the result's rows if those are long, else along its columns, else along the sums."""
    (rows, depth), columns = left.shape, right.shape[1]
    if not (left.numel() and right.numel() and out.is_contiguous()) or out.dtype != torch.float32:
        raise Unsupported
    if columns >= WIDEST_VECTOR and (rows > FEW_ROWS or right.stride(1) == 1 or depth < WIDEST_VECTOR):
        right, panel = graph.floats(right, lambda x: 1 in x.stride()), graph.empty([depth + 16, 64])
        first = bias if bias is not None and bias.shape == (columns,) and bias.is_contiguous() else None
        graph.emit("product", [out, panel], [left, right, first, None], (rows, columns, depth))
        bias = bias if first is None else None
    elif rows >= WIDEST_VECTOR and left.stride(0) == 1:
        _product(graph, flipped := graph.empty([columns, rows]), right.T, left.T)
        graph.assign(out, flipped.T)
    else:
        few, many = (graph.floats(x, lambda x: x.stride(1) == 1 or depth == 1) for x in (left, right.T))
        to, few, many = (out, few, many) if rows <= columns else (out.T, many, few)
        graph.emit("dot_products", [to], [few, many], (len(few), len(many), depth))
    if bias is not None:
        graph.assign(out, ("+", out, bias))


def _patches(
    graph: Graph, x: Tensor, weights: Tensor, stride: Any, padding: Any, *more: Any
) -> Iterator[Any]:
    """For a few images at a time: which, and their patches `[images x positions, height x width x
    channels]`."""
    dilation, transposed, _, groups = more
    plain = x.ndim == 4 and not (transposed or any(padding)) and {groups, *dilation} == {1}
    if not plain or weights[0].numel() > LARGEST_PATCH or not x.numel():
        raise Unsupported
    (height, width), x = weights.shape[2:], graph.floats(x.permute(0, 2, 3, 1))
    windows = x.unfold(1, height, stride[0]).unfold(2, width, stride[-1]).movedim(3, -1)
    most = max(1, NUMBERS_IN_CACHE // windows[0].numel())
    for some in (slice(first, first + most) for first in range(0, len(x), most)):
        patches = graph.empty(windows[some].shape)
        for row in range(height):
            graph.assign(patches[:, :, :, row], windows[some, :, :, row])
        yield some, patches.view(-1, weights[0].numel())


def _convolution(graph: Graph, out: Tensor, x: Tensor, weights: Tensor, bias: Any, *form: Any) -> None:
    matrix, maps = graph.floats(weights.movedim((0, 1), (-1, -2))).view(-1, len(weights)), out.movedim(1, -1)
    results = maps if maps.is_contiguous() else graph.empty(maps.shape)
    for some, patches in _patches(graph, x, weights, *form):
        _product(graph, results[some].view(len(patches), -1), patches, matrix, bias)
    if results is not maps:
        graph.assign(maps, results)


def _convolution_backward(
    graph: Graph, out: Any, slope: Tensor, x: Tensor, weights: Tensor, _: Any, *form: Any
) -> None:
    """Only for a first layer, whose inputs take no gradient."""
    if form[-1][0] or not form[-1][1]:
        raise Unsupported
    slope, by_weights = graph.floats(slope.movedim(1, -1)), out[1].movedim((0, 1), (-1, -2))
    graph.assign(by_weights, 0)
    for some, patches in _patches(graph, x, weights, *form[:-1]):
        term = graph.empty(by_weights.shape)
        _product(graph, term.view(-1, len(weights)), patches.T, slope[some].view(len(patches), -1))
        graph.assign(by_weights, ("+", by_weights, term))
    if out[2] is not None:
        graph.reduced("sum", slope.view(-1, len(weights)), 0, out[2])


def _layer_norm(graph: Graph, out: Any, x: Tensor, shape: Any, gains: Any, biases: Any, eps: float) -> None:
    affine, width = (_or_all(graph, gains, 1, shape), _or_all(graph, biases, 0, shape)), math.prod(shape)
    given = graph.floats(x), *affine, graph.constant(torch.float32, eps)
    graph.emit("layer_norm", out, given, (x.numel() // width, width))


def _layer_norm_backward(graph: Graph, out: Any, slope: Tensor, x: Tensor, shape: Any, *given: Any) -> None:
    results = [
        graph.empty(size) if y is None else y for y, size in zip(out, (x.shape, shape, shape), strict=True)
    ]
    read = *map(graph.floats, (slope, x, *given[:2])), _or_all(graph, given[2], 1, shape)
    graph.emit("layer_norm_backward", results, read, (x.numel() // math.prod(shape), math.prod(shape)))


def _or_all(graph: Graph, given: Tensor | None, value: float, shape: Any) -> Tensor:
    if given is None:
        graph.assign(given := graph.empty(shape), value)
    return graph.floats(given)


def _adam(
    graph: Graph, _: Any, *lists: Any, lr: Any, beta1: float, beta2: float, eps: float, **more: Any
) -> None:
    if any(value is not None and (isinstance(value, Tensor) or value) for value in more.values()):
        raise Unsupported
    rate = lr if isinstance(lr, Tensor) else graph.constant(torch.float32, lr)
    tuning = graph.constant(torch.float64, beta1, beta2, eps, math.inf)
    for weights, slope, first, second, step in zip(*lists[:4], lists[5], strict=True):
        if not all(x.is_contiguous() and x.dtype == torch.float32 for x in (weights, slope, first, second)):
            raise Unsupported
        graph.emit("adam", [weights, first, second], [slope, rate, tuning, step], [weights.numel()])


RULES: dict[str, Rule] = {
    **{how: partial(_reduce, how) for how in ("sum", "amax", "amin", "argmax", "argmin")},
    **{how: partial(_extreme, how) for how in ("max", "min")},
    "any": partial(_truth, "amax"),
    "all": partial(_truth, "amin"),
    "mean": _mean,
    "norm": _norm,
    "linalg_vector_norm": _norm,
    "var": partial(_spread, False),
    "std": partial(_spread, True),
    "_softmax": partial(_softmax, False),
    "_log_softmax": partial(_softmax, True),
    "_softmax_backward_data": partial(_softmax_backward, False),
    "_log_softmax_backward_data": partial(_softmax_backward, True),
    "logsumexp": _logsumexp,
    "mse_loss": _squared_error,
    "cat": _cat,
    "stack": lambda graph, out, parts, dim=0: _cat(graph, out, [x.unsqueeze(dim) for x in parts], dim),
    "constant_pad_nd": _pad,
    "slice_backward": partial(_view_backward, torch.ops.aten.slice.Tensor),
    "select_backward": partial(_view_backward, torch.select),
    "gather": partial(_index, 0),
    "scatter": partial(_index, 1),
    "scatter_add": partial(_index, 2),
    "index_select": _index_select,
    "mm": _product,
    "addmm": lambda graph, out, bias, left, right: _product(graph, out, left, right, _apart(bias, out)),
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "_fused_adam": _adam,
}
NOISE = {"rand": "uniform", "rand_like": "uniform", "uniform": "uniform"}
NOISE |= {"randn": "normal", "randn_like": "normal", "normal": "normal"}


def _apart(x: Tensor, out: Tensor) -> Tensor:
    if x is out:
        raise Unsupported
    return x


def _noise(graph: Graph, out: Tensor, name: str, generator: Tensor, args: Any) -> None:
    """`uniform_` takes two bounds, and `normal_` a mean and a deviation."""
    first, second = (*args[1:], *(0, 1)[len(args) - 1 :]) if name in NOISE.values() else (0, 1)
    if (
        out.dtype != torch.float32
        or not out.is_contiguous()
        or (name in NOISE.values() and out is not args[0])
    ):
        raise Unsupported
    graph.emit(NOISE[name], [out, generator], [], [out.numel()])
    if (first, second) != (0, 1):
        graph.assign(out, ("add_product", first, out, second - first if name == "uniform" else second))


def lower(graph: Graph, name: str, out: Any, args: Any, kwargs: Any, generator: Tensor) -> None:
    """Adds the operation of that `name` which gave `out`, or raises Unsupported or TypeError."""
    in_place, name = name.endswith("_"), name.removesuffix("_")
    if name.startswith("_foreach_"):
        for at, each in enumerate(args[0] if in_place else out):
            own = [arg[at] if isinstance(arg, list | tuple) else arg for arg in args]
            lower(graph, name.removeprefix("_foreach_"), each, own, kwargs, generator)
    elif name in NOISE:
        _noise(graph, out, name, generator, args)
    elif name in POINTWISE:
        graph.assign(out, POINTWISE[name](*args, **kwargs))
    elif name in RULES:
        RULES[name](graph, out, *args, **kwargs)
    else:
        raise Unsupported
