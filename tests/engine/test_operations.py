"""Each operation that the kernels do, and its gradient, against torch's own."""

import math

import pytest
import torch
from torch.distributions import Categorical, Normal
from torch.nn import functional as F

from tests.engine.graphs import assert_needs_no_python, compared

UNARY = "abs exp tanh relu sin cos erf expm1 sigmoid neg square sign floor"
IN_KERNELS = {
    "unary": lambda x: [getattr(torch, name)(x) for name in UNARY.split()],
    "activations": lambda x: [F.softplus(9 * x), F.softplus(x, 2, 1), F.elu(x), F.selu(x), F.silu(x)],
    "in place": lambda x: [F.elu(x * 2, inplace=True), (x * 2).sigmoid_(), (x * 3).add_(x, alpha=0.3)],
    "leaky": lambda x: [F.leaky_relu(x, 0.2), F.relu(x * 1, inplace=True)],
    "roots": lambda x: [(y := x.abs() + 0.1).sqrt(), y.rsqrt(), y.log(), y.log1p(), 1 / y, x / y, 1 - x],
    "powers": lambda x: [(x.abs() + 0.1) ** 1.7, 2**x, x**2, x.pow(3), (x.abs() + 1) ** -1, x**0, x**1],
    "of several": lambda x: [torch.lerp(x, x * x, 0.3), x.lerp(-x, x.sigmoid()), x.addcmul(x, x, value=2)],
    "limits": lambda x: [x.clamp(-0.5, 0.2), x.clamp(min=x.mean()), x.minimum(x * x), x.maximum(x[:1] + 0.1)],
    "choices": lambda x: [torch.where((x > 0) & ~(x >= 1) | (x == -9), x, 2), x.masked_fill(x < 0, 3)],
    "softmax": lambda x: [x.softmax(0), x.softmax(-1), x.log_softmax(-1), x.logsumexp(0)],
    "sums": lambda x: [x.sum(), x.mean(0), x.sum(-1, keepdim=True), x.var(0, correction=0), x.norm()],
    "extremes": lambda x: [x.max(), x.min(0).values, x.max(-1).values, x.argmax(-1), x.argmin(0), x.argmax()],
    "truth": lambda x: [(x > 0).any(), (x > 0).all(0), (x > 0).float().mean(), x.isnan()],
    "joins": lambda x: [torch.cat([x, 2 * x], -1), torch.stack([x, x * x], 1), F.pad(x, (1, 2), value=3.0)],
    "views": lambda x: [x[::2] * 2, x[-1] + 1, x.transpose(0, -1).contiguous(), x[None].expand(2, *x.shape)],
    "indices": lambda x: [
        x.gather(-1, x.argmax(-1, True)),
        x.index_select(0, torch.tensor([0, len(x) - 1, 0])),
    ],
    "losses": lambda x: [F.mse_loss(x, x * x), F.mse_loss(x, x * x, reduction="none")],
    "normal": lambda x: [(d := Normal(x, x.exp(), False)).log_prob(d.rsample()), d.entropy()],
    "noise": lambda x: [
        x * torch.randn_like(x),
        torch.rand(x.shape),
        torch.randn(()),
        torch.empty(5).uniform_(2, 3),
    ],
    "whole numbers": lambda x: [(n := (9 * x).long()) % 4, n // 3, n * 2 - 1, n > 1.5, n / 2, n.double()],
}
IN_TORCH = {
    "others": lambda x: [F.gelu(x), x.cumsum(0), x.sort(-1).values, x.flip(0), F.smooth_l1_loss(x, x * x)],
    "noise": lambda x: [
        torch.randn(3),
        F.dropout(x, 0.3),
        torch.randint(9, ()),
        torch.randn(20),
        torch.randperm(4),
    ],
    "categorical": lambda x: [(d := Categorical(logits=x, validate_args=False)).log_prob(d.sample())],
    "indexing": lambda x: [x[torch.tensor([0, -1])], x.amin(0), torch.div(x, 0.3, rounding_mode="trunc")],
}


def with_gradient(function, *shapes):
    def make():
        inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
        return {"inputs": inputs, "results": None}

    def call(root):
        results = function(*root.inputs)
        loss = sum((y * y + y).sum() / math.sqrt(y.numel()) for y in results if y.requires_grad)
        gradients = (
            torch.autograd.grad(loss, root.inputs, materialize_grads=True) if torch.is_tensor(loss) else ()
        )
        root.results = [y.detach().clone() for y in (*results, *gradients)]

    harness = compared(make, call, times=3, tolerance=1e-4)
    assert_needs_no_python(harness)
    return harness


@pytest.mark.parametrize("shape", [(1, 1), (37, 2), (3, 5, 19)])
@pytest.mark.parametrize("name", IN_KERNELS)
def test_the_kernels_give_torchs_values_and_gradients(name, shape):
    left = with_gradient(IN_KERNELS[name], shape).left_to_torch()
    assert left <= {"index_add", "masked_fill_", "sum"}


@pytest.mark.parametrize("name", IN_TORCH)
def test_torch_does_what_the_kernels_lack_within_the_same_graph(name):
    assert with_gradient(IN_TORCH[name], (6, 3)).left_to_torch()


@pytest.mark.parametrize("case", range(30))
def test_layers_of_any_size_and_their_gradients(build, case):
    sizes = torch.tensor([1, 2, 4, 5, 9, 16, 17, 20, 31, 64, 84, 130])
    rows, inner, columns = sizes[
        torch.randint(12, (3,), generator=torch.Generator().manual_seed(case))
    ].tolist()
    activation = (torch.relu, torch.tanh, torch.relu_, torch.sigmoid)[case % 4]

    def layers(x, weights, bias, gains):
        first = activation(F.linear(x, weights / inner**0.5, bias if case % 5 else None))
        normed = activation(F.layer_norm(first, [columns], gains if case % 3 else None, bias, 1e-2))
        return [normed @ weights / columns**0.5, x.T @ first / rows]

    assert not with_gradient(layers, (rows, inner), (columns, inner), (columns,), (columns,)).left_to_torch()


@pytest.mark.parametrize(
    ("images", "kernels", "stride"),
    [
        ((70, 4, 10, 10), (16, 4, 3, 3), 1),
        ((1, 1, 5, 9), (3, 1, 2, 4), (3, 2)),
        ((9, 3, 7, 7), (20, 3, 1, 1), 2),
    ],
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_first_convolution_and_its_gradients(images, kernels, stride, layout):
    def layer(x, weights, bias):
        x = x.detach().contiguous(memory_format=layout)
        return [F.conv2d(x, weights / 4, bias, stride).relu(), F.conv2d(x, weights / 4, None, stride)]

    assert not with_gradient(layer, images, kernels, kernels[:1]).left_to_torch()


def test_numbers_that_are_not_finite_come_out_as_torchs_do(build):
    def make():
        x = torch.tensor([0.0, -1, math.inf, -math.inf, math.nan, 1e-20, 1e30, -200, 2]).repeat(2, 1)
        return {"x": x, "results": None}

    def call(root):
        x = root.x
        pointwise = x.log(), x.log1p(), x.exp(), x.sqrt(), x.tanh(), x.relu(), x.clamp(0, 1), F.softplus(x)
        root.results = [*pointwise, x.maximum(x.new_zeros(())), x.amax(0), x.amin(1), x.argmax(1), x.sum(0)]

    assert_needs_no_python(compared(make, call))
