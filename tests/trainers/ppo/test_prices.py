import pytest
import torch

from tests.packed.native.test_kernels import random_case
from trustlab.packed.native import kernels
from trustlab.trainers.ppo import objective
from trustlab.trainers.ppo.prices import Prices


@pytest.mark.parametrize("seed", range(18, 30))
def test_prices_and_their_gradients_match_torch(seed):
    case = random_case(seed)
    layout, samples = case.layout, case.samples
    actions, masks = (
        torch.tensor(samples.actions),
        None if samples.masks is None else torch.tensor(samples.masks),
    )
    outputs = torch.tensor(kernels.forward(layout.actor, case.parameters, samples.observations))
    given = outputs.requires_grad_(), torch.tensor(case.parameters[:, layout.log_std]).requires_grad_()
    slopes = torch.tensor(samples.advantages), torch.tensor(samples.returns)
    inputs = objective.masked(objective.with_log_std(*given), masks)
    found, expected = (
        (*prices, *torch.autograd.grad(prices, given, slopes, materialize_grads=True))
        for prices in (
            Prices.apply(*given, layout, actions, masks),
            objective.log_prob_and_entropy(inputs, actions, layout.options),
        )
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
