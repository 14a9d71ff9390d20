"""The kernels' chains of layers against float64 autograd, on seeded random shapes."""

import numpy as np
import pytest
import torch

from trustlab.packed import layers
from trustlab.packed.native.layout import ACTIVATIONS, Layer

WIDTHS = (1, 2, 3, 4, 5, 8, 9, 16, 17, 31, 64, 84, 128, 130)


def random_case(seed):
    rng = np.random.default_rng(seed)
    chain, width = [], int(rng.choice(WIDTHS))
    for _ in range(rng.integers(1, 5)):
        is_norm = bool(width > 3 and rng.random() < 0.35)
        outputs = width if is_norm else int(rng.choice(WIDTHS))
        chain.append(
            Layer(is_norm, width, outputs, ACTIVATIONS[rng.integers(3)], bool(rng.random() < 0.8), 1e-2)
        )
        width = outputs
    scales = [(1 if layer.is_norm else layer.inputs**-0.5, 0.3) for layer in chain]
    scale = np.repeat(np.ravel(scales), [size for layer in chain for size in layer.sizes]).astype("f")
    samples = [1, 2, 7, 13, 64, 129, 300][seed % 7]
    shapes = (3, len(scale)), (3, samples, chain[0].inputs), (3, samples, width)
    weights, x, slopes = (torch.tensor(rng.standard_normal(shape, "f")) for shape in shapes)
    return tuple(chain), weights * torch.tensor(scale), x, slopes


def passes(compute, chain, weights, x, slopes):
    weights, x = weights.clone().requires_grad_(), x.clone().requires_grad_()
    y = compute(chain, weights, x)
    return y.detach(), *torch.autograd.grad(y, (weights, x), slopes, materialize_grads=True)


@pytest.mark.parametrize("seed", range(60))
def test_a_chain_and_its_gradients_match_autograd_and_are_the_same_for_a_run_alone(build, seed):
    chain, *tensors = random_case(seed)
    expected = passes(layers.in_torch, chain, *(tensor.double() for tensor in tensors))
    for compute in (layers.in_kernels, layers.in_torch):
        found = passes(compute, chain, *tensors)
        alone = passes(compute, chain, *(tensor[2:] for tensor in tensors))
        for own, exact, single in zip(found, expected, alone, strict=True):
            assert (own - exact).norm() <= 1e-5 * exact.norm()
            assert torch.equal(own[2:], single)
        with torch.no_grad():
            assert torch.equal(compute(chain, *tensors[:2]), found[0])


@pytest.mark.parametrize("seed", range(30))
def test_samples_without_a_slope_are_skipped_without_changing_the_inputs_gradient(seed):
    chain, weights, x, slopes = random_case(seed)
    slopes *= torch.tensor(np.random.default_rng(seed).random((3, x.shape[1], 1)) < [[[0]], [[0.5]], [[0.9]]])
    (found,) = torch.autograd.grad(layers.in_kernels(chain, weights, x.requires_grad_()), x, slopes)
    assert torch.equal(found, passes(layers.in_kernels, chain, weights, x.detach(), slopes)[2])


def test_tensors_that_do_not_fit_a_chain_are_refused():
    chain, weights, x, _ = random_case(0)
    for wrong in ((weights[:, 1:], x), (weights, x[1:]), (weights, x.double()), (weights, x[..., None])):
        with pytest.raises(ValueError, match="can't take"):
            layers.in_kernels(chain, *wrong)
