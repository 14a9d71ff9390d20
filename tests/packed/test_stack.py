"""Modules and functions written for one run, against the same in ordinary torch."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Categorical, Normal
from torch.nn import functional as F

from trustlab.errors import InputError
from trustlab.packed.adam import Adam
from trustlab.packed.network import Learned, Network, built, restored
from trustlab.packed.stack import Stack

SEEDS = [3, 1, 4, 15, 9]
paths = pytest.mark.parametrize("kernels", [True, False], ids=["kernels", "torch"])


class ByHand(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(12, 19), nn.LayerNorm(19), nn.Linear(19, 3)
        self.shift, self.projection = nn.Parameter(torch.randn(3)), torch.randn(3, 3)
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        y = self.last(F.silu(self.norm(self.first(x))))
        return y @ self.projection + self.shift.sigmoid() + self.first.weight.square().mean()


class Ensemble(nn.Module):
    def __init__(self):
        super().__init__()
        self.members = nn.ModuleList(mlp(nn.ReLU) for _ in range(3))

    def forward(self, x):
        return torch.stack([member(x) for member in self.members]).min(0).values


class Branching(ByHand):
    def forward(self, x):
        y = super().forward(x)
        return y if y.mean() > 0 else -y


class Averaging(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.level = mlp(nn.Tanh), torch.zeros(12)

    def forward(self, x):
        self.level = 0.9 * self.level + 0.1 * x.mean(0)
        return self.layers[1:](self.layers[0](x - self.level)).sort(-1).values


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.memory = nn.Embedding(2, 4), nn.GRU(4, 4, batch_first=True)
        self.attention = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True)
        self.last = nn.utils.parametrizations.weight_norm(nn.Linear(4, 3))

    def forward(self, x):
        tokens = x.view(-1, 3, 4) + self.embedding((x[:, :3] > 0).long())
        return self.last(self.memory(self.attention(tokens))[0][:, -1])


class Hoarding(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(12, 3)
        self.kept = [self.layer.weight]

    def forward(self, x):
        return x @ self.kept[0].t()


def mlp(activation, *more):
    return nn.Sequential(
        nn.Linear(12, 20), *more, activation(), nn.Linear(20, 9), activation(), nn.Linear(9, 3)
    )


def convolutional():
    layers = nn.Conv2d(1, 3, 2), nn.GELU(), nn.MaxPool2d(2, 1), nn.Flatten(), nn.Linear(6, 3)
    return nn.Sequential(nn.Unflatten(1, (1, 3, 4)), *layers)


def tied():
    twice = nn.Linear(12, 12)
    return nn.Sequential(twice, nn.Tanh(), twice, nn.Linear(12, 3, bias=False))


def partly_frozen():
    module = mlp(nn.Tanh)
    module[0].requires_grad_(False)
    return module


EXACT = {
    "tanh": lambda: mlp(nn.Tanh),
    "norm": lambda: mlp(nn.ReLU, nn.LayerNorm(20)),
    "elu": lambda: mlp(nn.ELU),
    "batch statistics": lambda: mlp(nn.Tanh, nn.Tanh(), nn.BatchNorm1d(20)),
    "by hand": ByHand,
    "ensemble": Ensemble,
    "convolution": convolutional,
    "tied": tied,
    "partly frozen": partly_frozen,
    "branching": Branching,
    "averaging": Averaging,
    "sequences": Sequences,
}
NOISY = {
    "dropout": lambda: mlp(nn.ReLU, nn.Dropout(0.3)),
    "alpha": lambda: mlp(nn.SELU, nn.AlphaDropout(0.3)),
}


def data(seed, step, samples=7):
    rng = np.random.default_rng([seed, step])
    return torch.tensor(rng.standard_normal((samples, 12), "f")), torch.tensor(
        rng.standard_normal((samples, 3), "f")
    )


def settings(seeds):
    seeds = np.array(seeds)
    betas = 0.8 + seeds / 200, 0.99 - seeds / 200
    return {"lr": 1e-3 * (1 + seeds), "betas": betas, "eps": 1e-4 * seeds, "max_grad_norm": 0.2 * seeds}


def fit(build, seeds, kernels=True, steps=range(3), states=None, spoilt=None):
    stack = Stack(seeds, kernels=kernels)
    network = Network(stack, "network", build)
    adam = Adam(stack, "adam", [network], **settings(seeds))
    step = stack.map(lambda x, y: adam.minimize(F.mse_loss(network(x), y)))
    for run, state in enumerate(states or ()):
        stack.set_state(run, state)
    for at in steps:
        x, y = map(torch.stack, zip(*(data(seed, at) for seed in seeds), strict=True))
        if spoilt is not None:
            x[spoilt] = torch.nan
        step(x, y)
    return stack, [stack.get_state(run) for run in range(len(seeds))]


@paths
@pytest.mark.parametrize("name", EXACT)
def test_a_module_trains_as_it_does_in_ordinary_torch(name, kernels):
    stack, states = fit(EXACT[name], SEEDS[:2], kernels)
    assert bool(stack.notes) == (name == "branching")
    for seed, state in zip(SEEDS, states, strict=False):
        module, own = built(EXACT[name], seed, "network"), settings(seed)
        max_norm, own["betas"] = own.pop("max_grad_norm"), tuple(map(float, own["betas"]))
        adam = torch.optim.Adam(module.parameters(), **own)
        for step in range(3):
            x, y = data(seed, step)
            adam.zero_grad()
            F.mse_loss(module(x), y).backward()
            nn.utils.clip_grad_norm_(module.parameters(), max_norm)
            adam.step()
        found = restored(EXACT[name], state["networks"]["network"])
        torch.testing.assert_close(found.state_dict(), module.state_dict(), atol=5e-6, rtol=1e-5)


@paths
@pytest.mark.parametrize("name", EXACT | NOISY)
def test_a_run_has_the_same_bits_alone_in_a_pack_and_resumed_beside_a_nan(name, kernels):
    build = (EXACT | NOISY)[name]
    _, packed = fit(build, SEEDS, kernels)
    for run in (0, 3, 4):
        np.testing.assert_equal(fit(build, [SEEDS[run]], kernels)[1][0], packed[run])
    _, half = fit(build, SEEDS[::-1], kernels, range(1))
    stack, resumed = fit(build, SEEDS[::-1], kernels, range(1, 3), half, spoilt=0)
    np.testing.assert_equal(resumed[:0:-1], packed[:-1])
    assert stack.parts["networks"]["network"].flat[0].isnan().any()


FUNCTIONS = {
    **{name: getattr(F, name) for name in ("softplus", "elu", "gelu", "silu", "mish", "logsigmoid", "selu")},
    **{name: getattr(torch, name) for name in ("tanh", "sigmoid", "exp", "sin", "erf", "expm1", "square")},
    "roots": lambda x: x.abs().sqrt() + x.abs().rsqrt() + x.abs().log() + x.abs().log1p() + 1 / x,
    "powers": lambda x: x.abs() ** 1.7 + 2**x + x**2 + x.abs() ** x + x.pow(3),
    "in place": lambda x: F.elu(x * 2, inplace=True) + (x * 2).sigmoid_() + (x * 3).add_(x, alpha=0.3),
    "of two": lambda x: (
        torch.logaddexp(x, x * x) + torch.lerp(x, x * x, 0.3) + torch.add(x, x * x, alpha=0.3)
    ),
    "softmax": lambda x: x.softmax(0) + x.softmax(-1) + x.log_softmax(-1) + x.logsumexp(0),
    "sums": lambda x: x.sum() * x + x.mean(0) + x.sum(-1, keepdim=True) + x.std(correction=0) + x.norm(),
    "losses": lambda x: F.smooth_l1_loss(x, x * x, beta=0.7) + F.huber_loss(x, x * x) + F.mse_loss(x, x * x),
    "product": lambda x: x @ x.T @ x,
    "normal": lambda x: (d := Normal(x, x.exp())).log_prob(d.rsample()) + d.sample() + d.entropy(),
    "categorical": lambda x: (d := Categorical(logits=x)).log_prob(d.sample()) + d.entropy(),
    "noise": lambda x: x * torch.randn_like(x) + torch.rand(x.shape) + torch.randint(9, ()) + torch.randn(()),
}


@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (32, 2)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_and_its_gradient_are_stacked_with_the_same_bits_at_any_place(name, shape):
    def apply(runs):
        stack, x = Stack(runs), inputs[runs].clone().requires_grad_()
        y = stack.map(FUNCTIONS[name])(x)
        assert not stack.notes
        return y.detach().numpy(), torch.autograd.grad(y.sum() + (y * y).sum(), x)[0].numpy()

    inputs = torch.tensor(np.random.default_rng(0).standard_normal((37, *shape), "f"))
    packed = apply(list(range(37)))
    for run in range(0, 37, 3):
        np.testing.assert_equal(apply([run]), [each[run : run + 1] for each in packed])


def test_noise_is_the_same_with_and_without_the_kernels():
    def draw():
        return torch.rand(3), torch.randn(2, 5), torch.rand(()), torch.randint(9, (4,)), torch.randn(0)

    torch.testing.assert_close(
        *(Stack([0, 1], kernels=on).map(draw)() for on in (True, False)), rtol=0, atol=0
    )


def test_noise_has_its_distribution_and_differs_between_runs_and_calls():
    draw = Stack([0, 1]).map(lambda x: (torch.randn_like(x), torch.rand(len(x)), F.dropout(x, 0.25)))
    before = torch.get_rng_state()
    normal, uniform, dropped = draw(torch.ones(2, 40_000))
    found = normal.mean(), normal.std(), uniform.mean(), dropped.mean(), (dropped == 0).float().mean()
    np.testing.assert_allclose(found, [0, 1, 0.5, 1, 0.25], atol=0.015)
    assert not torch.equal(*normal) and not torch.equal(draw(torch.ones(2, 40_000))[0], normal)
    assert torch.equal(torch.get_rng_state(), before)


@paths
@pytest.mark.parametrize("stacks", [True, False])
def test_an_actor_learns_through_a_critic_whose_target_follows(kernels, stacks):
    def update(x, actor, critic, target, alpha, minimize, track):
        minimize(0, (critic(x) - 0.9 * target(x).detach() - 1).square().mean())
        loss = -critic(actor(x)).mean() * alpha().exp()
        minimize(1, loss * (1 if stacks else 1 + 0 * loss.item()))
        track()

    builds = [lambda: nn.Sequential(nn.Linear(12, 12), nn.Tanh()), Ensemble, lambda: Learned(torch.zeros(()))]
    stack, shares = Stack(SEEDS[:3], kernels=kernels), torch.tensor([0.0, 0.3, 1.0])
    actor, critic, alpha = (Network(stack, str(at), build) for at, build in enumerate(builds))
    target = critic.frozen_copy("target")
    adams = (
        Adam(stack, "critic", [critic], 0.01, eps=1e-3),
        Adam(stack, "actor", [actor, alpha], 0.02, eps=1e-3),
    )
    step = stack.map(update)
    for at in range(2):
        step(
            torch.stack([data(seed, at)[0] for seed in SEEDS[:3]]),
            *(actor, critic, target, alpha),
            lambda which, loss: adams[which].minimize(loss),
            lambda: target.track(critic, stack.own(shares)),
        )
    assert bool(stack.notes) != stacks

    run = 0
    for run, seed in enumerate(SEEDS[:3]):
        plain = [built(builds[at], seed, str(at)) for at in (0, 1, 1, 2)]
        groups = plain[1].parameters(), [*plain[0].parameters(), *plain[3].parameters()]
        optimisers = [
            torch.optim.Adam(group, lr, eps=1e-3) for group, lr in zip(groups, (0.01, 0.02), strict=True)
        ]

        def minimize(which, loss, optimisers=optimisers):
            optimisers[which].zero_grad()
            loss.backward()
            optimisers[which].step()

        def track(plain=plain, share=shares[run]):
            for own, theirs in zip(plain[2].parameters(), plain[1].parameters(), strict=True):
                own.data.lerp_(theirs.data, share)

        for at in range(2):
            update(data(seed, at)[0], *plain, minimize, track)
        for network, module in zip((actor, critic, target, alpha), plain, strict=True):
            for key, value in network.get_state(run).items():
                np.testing.assert_allclose(value, module.state_dict()[key], atol=5e-6)
    assert torch.equal(target.flat[run], critic.flat[run])


@paths
def test_a_run_that_is_not_chosen_takes_no_step(kernels):
    stack = Stack([0, 1], kernels=kernels)
    network = Network(stack, "network", EXACT["tanh"])
    adam, before = Adam(stack, "adam", [network], 0.1), network.flat.clone()
    adam.minimize(network.stacked(torch.ones(2, 4, 12)).mean((1, 2)), where=torch.tensor([False, True]))
    assert adam.steps.tolist() == [0, 1] and not adam.first[0].any()
    assert (network.flat != before).any(1).tolist() == [False, True]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x * x.sum().item(), "turns a tensor into a Python number"),
        (lambda x: x if x.sum() > 0 else -x, "branches on a tensor's value"),
        (lambda x: x[x > 0].sum(), "shape depends on values"),
        (lambda x: x + float(x.numpy().sum()), "out of torch"),
    ],
)
def test_what_cannot_be_stacked_is_done_a_run_at_a_time_and_says_why(function, cause):
    stack, x = Stack([0, 1]), torch.tensor([[1.0, 2], [-3, 1]])
    assert torch.equal(stack.map(function, "The loss")(x), torch.stack([function(row) for row in x]))
    (note,) = stack.notes
    assert note.startswith("The loss") and cause in note
    assert f"test_stack.py line {function.__code__.co_firstlineno}" in note


def test_a_functions_own_fault_is_raised_as_it_is():
    stack = Stack([0, 1])
    with pytest.raises(RuntimeError, match=r"shapes cannot be multiplied \(4x5 and 12x20\)"):
        Network(stack, "network", EXACT["tanh"]).stacked(torch.ones(2, 4, 5))
    assert not stack.notes


def test_a_module_that_kept_its_first_parameters_fails_rather_than_share_them():
    with pytest.raises(RuntimeError):
        Network(Stack([0, 1]), "network", Hoarding).stacked(torch.ones(2, 4, 12))


def test_a_graph_from_before_a_step_is_refused():
    stack = Stack([0])
    network = Network(stack, "network", EXACT["tanh"])
    adam, loss = Adam(stack, "adam", [network], 0.1), network.stacked(torch.ones(1, 4, 12)).mean((1, 2))
    adam.minimize(loss, retain_graph=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        adam.minimize(loss)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.LazyLinear(3), "is lazy"),
        (lambda: nn.Linear(2, 3).double(), "float32"),
        (list, "not list"),
    ],
)
def test_a_module_that_cannot_be_packed_is_refused_with_the_cause(build, message):
    with pytest.raises(InputError, match=message):
        Network(Stack([0]), "actor", build)
