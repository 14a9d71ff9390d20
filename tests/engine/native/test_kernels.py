"""The kernels against torch's autograd, distributions and Adam in float64, on seeded random cases."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Independent, Normal

from trustlab.engine.native import kernels
from trustlab.engine.native.kernels import Adam, Hyper, Samples
from trustlab.engine.native.layout import Layout, Mlp

HEADS = ("categorical", "gaussian", "state_gaussian")
WIDTHS = (1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 48, 64, 65, 100)
RUNS = 3


@dataclass
class Case:
    layout: Layout
    parameters: np.ndarray
    samples: Samples
    order: np.ndarray
    minibatch: int
    hyper: Hyper

    def update(self, adam=None, steps=None):
        adam = adam or fresh(self.parameters)
        losses = kernels.ppo_update(
            self.layout, adam, self.samples, self.order, self.minibatch, self.hyper, steps
        )
        return adam, losses

    def of_run(self, run):
        def cut(arrays):
            return type(arrays)(*(None if array is None else array[run : run + 1] for array in arrays))

        alone = slice(run, run + 1)
        return Case(
            self.layout,
            self.parameters[alone],
            cut(self.samples),
            self.order[alone],
            self.minibatch,
            cut(self.hyper),
        )

    def with_samples(self, **changes):
        return replace(self, samples=self.samples._replace(**changes))


def fresh(parameters):
    zeros = np.zeros_like(parameters)
    return Adam(parameters.copy(), zeros, zeros.copy(), np.zeros(len(parameters), np.int64))


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def hidden(rng):
    return tuple(rng.choice(WIDTHS, rng.integers(4)).tolist())


def random_parameters(rng, size, *mlps):
    parameters = 0.3 * normal(rng, RUNS, size)
    for mlp in mlps:
        for weights, _ in mlp.layers(parameters):
            weights *= 2 / np.sqrt(weights.shape[1])
    return parameters


def random_order(rng, epochs, count):
    return rng.permuted(np.tile(np.arange(count), (RUNS, epochs, 1)), axis=-1)


def random_noise(rng, layout, count):
    if layout.head == "categorical":
        return rng.random((RUNS, count), np.float32)
    uniform = rng.random((RUNS, count, len(layout.parts)), np.float32)
    return np.concatenate([uniform, normal(rng, RUNS, count, layout.actions)], -1)


def random_masks(rng, layout, count):
    """Each choice has one option that is sure to be allowed."""
    sure = [np.eye(n, dtype=bool)[rng.integers(n, size=(RUNS, count))] for n in layout.options]
    return np.concatenate(sure, -1) | (rng.random((RUNS, count, sum(layout.options))) < 0.5)


def drawn(layout, parameters, observations, noise, masks=None):
    """Actions and their log-probabilities, as the second step of a rollout."""
    steps = [None if x is None else np.stack([np.zeros_like(x), x, x]) for x in (observations, masks)]
    sampler = kernels.Sampler(layout, parameters, *steps)
    sampler.noise[1] = noise
    return sampler(1), sampler.log_probs[1]


def random_case(seed):
    """Old log-probabilities are far enough off that many ratios are clipped, and a fifth of weights are 0.

    From seed 21 on there are ReLUs, compound actions, masks and an early end.
    """
    rng = np.random.default_rng(seed)
    layout = Layout(
        int(rng.choice(WIDTHS)), int(rng.choice([2, 3, 6, 9, 17])), HEADS[seed % 3], hidden(rng), hidden(rng)
    )
    if seed >= 21:
        parts = tuple(rng.choice([1, 2, 3, 9], rng.integers(1, 4)).tolist())
        actions = layout.actions if layout.head == "categorical" else int(rng.choice([0, 1, 5]))
        layout = replace(layout, activation="relu", parts=parts, actions=actions)
    count, minibatch = [(160, 64), (65, 64), (37, 11), (200, 150), (20, 64), (99, 48), (5, 2)][seed % 7]
    parameters = random_parameters(rng, layout.size, layout.actor, layout.critic)
    observations = normal(rng, RUNS, count, layout.features)
    masks = random_masks(rng, layout, count) if seed >= 21 and seed % 2 else None
    actions, log_probs = drawn(layout, parameters, observations, random_noise(rng, layout, count), masks)
    weights = rng.random((2, RUNS, count), np.float32) * (rng.random((2, RUNS, count)) > 0.2)
    offset, advantages, returns = normal(rng, 3, RUNS, count)
    samples = Samples(observations, actions, log_probs + 0.3 * offset, advantages + 0.5, returns, *weights)
    values = kernels.forward(layout.critic, parameters, observations)[..., 0] + 0.3 * offset[:, ::-1]
    samples = samples._replace(values=values, masks=masks)
    ranges = [(1e-4, 1e-3), (1e-4, 1e-3), (0.1, 0.3), (0.2, 1), (0, 0.1)]
    hyper = Hyper(
        *(rng.uniform(*limits, RUNS) for limits in ranges),
        max_grad_norm=rng.permutation([0.1, 1.0, np.inf]),
        adam_eps=rng.choice([1e-5, 1e-4], RUNS),
        beta_1=np.array([0.9, 0.8, 0.5]),
        beta_2=np.array([0.999, 0.99, 0.9]),
        value_clip=np.array([np.inf, 0.2, 0.4]),
        target_kl=np.array([np.inf, np.inf, 0.03 if seed >= 21 else np.inf]),
    )
    return Case(layout, parameters, samples, random_order(rng, 2, count), minibatch, hyper)


def double(array):
    return torch.tensor(array, dtype=torch.float64)


def network(mlp, vector, x):
    *inner, (weights, bias) = mlp.layers(vector)
    for inner_weights, inner_bias in inner:
        x = getattr(torch, mlp.activation)(x @ inner_weights + inner_bias)
    return x @ weights + bias


@dataclass
class Compound:
    choices: list
    numbers: Normal

    def log_prob(self, actions):
        choices = sum(choice.log_prob(actions[:, at]) for at, choice in enumerate(self.choices))
        return choices + self.numbers.log_prob(actions[:, len(self.choices) :]).sum(-1)

    def entropy(self):
        return sum(choice.entropy() for choice in self.choices) + self.numbers.entropy().sum(-1)


def distribution(layout, vector, observations, masks=None):
    logits, outputs = network(layout.actor, vector, observations).tensor_split([sum(layout.options)], -1)
    logits = logits if masks is None else logits.masked_fill(masks == 0, -1e30)
    if layout.head == "categorical":
        return Categorical(logits=logits)
    means, log_std = outputs.tensor_split([layout.actions], -1)
    numbers = Normal(means, (vector[layout.log_std] if layout.head == "gaussian" else log_std).exp(), False)
    if layout.parts:
        return Compound([Categorical(logits=part) for part in logits.split(layout.parts, -1)], numbers)
    return Independent(numbers, 1)


def torch_losses(layout, vector, samples, hyper):
    policy = distribution(layout, vector, samples.observations, samples.masks)
    log_ratio = policy.log_prob(samples.actions) - samples.log_probs
    ratio, advantages = log_ratio.exp(), samples.advantages
    if len(advantages) > 1:
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    surrogate = torch.min(ratio * advantages, ratio.clamp(1 - hyper.clip, 1 + hyper.clip) * advantages)
    values = network(layout.critic, vector, samples.observations)[:, 0]
    clipped = samples.values + (values - samples.values).clamp(-hyper.value_clip, hyper.value_clip)
    errors = torch.max((values - samples.returns).abs(), (clipped - samples.returns).abs())
    terms = (
        -samples.policy_weights * surrogate,
        samples.value_weights * errors**2 / 2,
        policy.entropy(),
        ratio - 1 - log_ratio,
        ((ratio - 1).abs() > hyper.clip).double(),
    )
    return torch.stack(terms).mean(1)


def torch_update(case, run):
    """The clipped gradient of the first step, the parameters after the last, and the mean losses."""
    layout, hyper = case.layout, Hyper(*(setting[run].item() for setting in case.hyper))
    sizes = [layout.actor.size, layout.critic.size, layout.size - layout.log_std.start]
    parts = [part.clone().requires_grad_() for part in double(case.parameters[run]).split(sizes)]
    rates = hyper.actor_lr, hyper.critic_lr, hyper.actor_lr
    groups = [{"params": [part], "lr": lr} for part, lr in zip(parts, rates, strict=True)]
    optimiser = torch.optim.Adam(groups, betas=(hyper.beta_1, hyper.beta_2), eps=hyper.adam_eps)
    gradients, history = [], []
    for epoch in case.order[run]:
        for at in range(0, len(epoch), case.minibatch):
            if history and history[-1][3] > 1.5 * hyper.target_kl:
                break
            samples = Samples(
                *(
                    None if x is None else double(x[run, epoch[at : at + case.minibatch]])
                    for x in case.samples
                )
            )
            losses = torch_losses(layout, torch.cat(parts), samples, hyper)
            optimiser.zero_grad()
            (losses[0] + hyper.value_weight * losses[1] - hyper.entropy_weight * losses[2]).backward()
            torch.nn.utils.clip_grad_norm_(parts, hyper.max_grad_norm)
            goes_on = losses[3] <= 1.5 * hyper.target_kl
            gradients.append(torch.cat([part.grad for part in parts]) * goes_on)
            history.append(losses.detach())
            if goes_on:
                optimiser.step()
    return gradients[0].numpy(), torch.cat(parts).detach().numpy(), torch.stack(history).mean(0).numpy()


def assert_close(found, expected, tolerance):
    assert np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(expected)


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("seed", range(39))
def test_gradients_updates_and_losses_match_autograd(build, seed):
    case = random_case(seed)
    first, _ = case.update(steps=range(1))
    last, losses = case.update()
    for run in range(RUNS):
        gradient, parameters, expected = torch_update(case, run)
        assert_close(first.first_moment[run] / (1 - case.hyper.beta_1[run]), gradient, 2e-5)
        assert_close(last.parameters[run] - case.parameters[run], parameters - case.parameters[run], 5e-4)
        np.testing.assert_allclose(np.array(losses)[:, run], expected, rtol=1e-4, atol=1e-5)
    assert losses.clip_fraction.max() > 0


@pytest.mark.parametrize("seed", range(6))
def test_a_run_has_the_same_bits_alone_and_in_a_pack(build, seed):
    case = random_case(seed)
    packed, losses = case.update()
    for run in range(RUNS):
        alone, own = case.of_run(run).update()
        assert_same([array[0] for array in (*alone, *own)], [array[run] for array in (*packed, *losses)])


@pytest.mark.parametrize("seed", range(3))
def test_steps_taken_one_call_at_a_time_give_the_same_bits(build, seed):
    case = random_case(seed)
    whole, _ = case.update()
    stepped = fresh(case.parameters)
    for step in range(whole.steps[0]):
        case.update(stepped, range(step, step + 1))
    assert_same(stepped, whole)


def test_no_weights_are_the_same_as_ones():
    case = random_case(1)
    ones = np.ones_like(case.samples.returns)
    weighted, _ = case.with_samples(policy_weights=ones, value_weights=ones).update()
    assert_same(case.with_samples(policy_weights=None, value_weights=None).update()[0], weighted)


def test_a_weight_of_zero_silences_a_sample_in_its_own_loss_alone():
    case = random_case(0)
    samples = case.samples
    expected, _ = case.update()
    silenced = case.with_samples(
        log_probs=samples.log_probs + (samples.policy_weights == 0),
        returns=samples.returns + (samples.value_weights == 0),
    )
    assert_same(silenced.update()[0], expected)
    heard, _ = case.with_samples(returns=samples.returns + (samples.policy_weights == 0)).update()
    assert not np.array_equal(heard.parameters, expected.parameters)


@pytest.mark.parametrize("field", Samples._fields[:-1])
@pytest.mark.parametrize("seed", range(3))
def test_a_nan_shows_in_its_own_run_and_no_other(build, seed, field):
    case = random_case(seed)
    spoilt = getattr(case.samples, field).astype(np.float32)
    spoilt[1].flat[3] = np.nan
    adam, losses = case.with_samples(**{field: spoilt}).update()
    assert np.isnan(adam.parameters[1]).all()
    assert np.isnan(losses.policy_loss[1] + losses.value_loss[1])
    assert_same([array[::2] for array in adam], [array[::2] for array in case.update()[0]])


@pytest.mark.parametrize("size", [1e30, np.inf])
def test_a_gradient_that_overflows_is_not_clipped_out_of_sight(build, size):
    case = random_case(0)
    adam, _ = case.with_samples(returns=np.full_like(case.samples.returns, size)).update()
    assert np.isnan(adam.parameters).all()


def test_an_update_leaves_subnormal_numbers_working():
    random_case(0).update()
    assert np.float32(1e-30) * np.float32(1e-10) > 0


@pytest.mark.parametrize("seed", range(12))
def test_forward_matches_torch_and_a_row_has_the_same_bits_in_any_batch(build, seed):
    case = random_case(seed)
    inputs = case.samples.observations
    for mlp in (case.layout.actor, case.layout.critic):
        outputs = kernels.forward(mlp, case.parameters, inputs)
        assert_close(outputs[2], network(mlp, double(case.parameters[2]), double(inputs[2])).numpy(), 2e-6)
        for count in (0, 1, 2, 3, 17, 40):
            rows = slice(2, 2 + count)
            np.testing.assert_array_equal(
                kernels.forward(mlp, case.parameters, inputs[:, rows]), outputs[:, rows]
            )
        np.testing.assert_array_equal(kernels.forward(mlp, case.parameters, inputs[1])[1], outputs[1])


@pytest.mark.parametrize("copies", [1, 16, 70])
@pytest.mark.parametrize("seed", range(3))
def test_sampler_draws_from_the_policy_of_the_parameters(build, seed, copies):
    case, rng = random_case(seed), np.random.default_rng(seed)
    layout, parameters = case.layout, case.parameters
    observations, noise = normal(rng, RUNS, copies, layout.features), random_noise(rng, layout, copies)
    actions, log_probs = drawn(layout, parameters, observations, noise)
    for run in range(RUNS):
        policy = distribution(layout, double(parameters[run]), double(observations[run]))
        if layout.head == "categorical":
            expected = (policy.probs.cumsum(-1) <= double(noise[run, :, None])).sum(-1)
        else:
            expected = policy.mean + policy.stddev * double(noise[run])
        np.testing.assert_allclose(actions[run], expected, atol=1e-5, rtol=1e-5)
        np.testing.assert_allclose(
            log_probs[run], policy.log_prob(double(actions[run])), atol=1e-5, rtol=1e-5
        )
    np.testing.assert_array_equal(kernels.log_probs(layout, parameters, observations, actions), log_probs)


@pytest.mark.parametrize("seed", range(3))
def test_the_first_step_on_a_fresh_rollout_sees_ratios_of_exactly_one(build, seed):
    case = random_case(seed)
    log_probs = kernels.log_probs(case.layout, case.parameters, *case.samples[:2])
    _, losses = case.with_samples(log_probs=log_probs).update(steps=range(1))
    assert not losses.approx_kl.any()


@pytest.mark.parametrize("weights", [1, 300, np.nan])
@pytest.mark.parametrize("seed", [21, 23, 25])
def test_only_allowed_options_are_drawn_whatever_the_noise_and_the_weights(build, seed, weights):
    case = random_case(seed)
    layout, (observations, *_, masks) = case.layout, case.samples
    for noise in (0, 0.3, 1):
        actions = drawn(layout, case.parameters * weights, observations, noise, masks)[0].reshape(
            *masks.shape[:2], -1
        )
        starts = np.cumsum([0, *layout.options[:-1]])
        assert np.take_along_axis(masks, actions[..., : len(starts)].astype(int) + starts, -1).all()


def test_a_run_that_target_kl_stopped_stays_stopped_in_later_calls():
    case = random_case(22)
    case.hyper.target_kl[2] = 0.003
    whole, _ = case.update()
    stepped, stopped = fresh(case.parameters), np.zeros(RUNS, bool)
    for step in range(whole.steps[0]):
        arguments = case.samples, case.order, case.minibatch, case.hyper, range(step, step + 1), stopped
        kernels.ppo_update(case.layout, stepped, *arguments)
    assert_same(stepped, whole)
    assert stopped.tolist() == [False, False, True] and whole.steps[2] < whole.steps[0]


def test_a_diverged_run_still_chooses_actions_that_exist():
    case = random_case(0)
    actions, log_probs = drawn(case.layout, case.parameters * np.nan, case.samples.observations[:, :4], 0.5)
    assert not actions.any() and np.isnan(log_probs).all()


def test_gae_stops_at_episode_ends_and_bootstraps_only_past_time_limits():
    def column(*steps):
        return np.tile(np.array(steps)[:, None], (2, 1, 3))

    values = column(1, 2, 3, 4, 5)
    advantages, returns = kernels.gae(
        rewards=column(1, 1, 2, 0, 3),
        values=values,
        successor_values=column(2, np.nan, 4, 10, 6),
        terminated=column(0, 1, 0, 0, 0),
        truncated=column(0, 0, 0, 1, 0),
        gamma=np.array([0.5, 1]),
        lam=0.5,
    )
    # With gamma 0.5 the errors are 1, -1, 1, 1, 1; with gamma 1 they are 2, -1, 3, 6, 4.
    expected = np.array([[0.75, -1, 1.25, 1, 1], [1.5, -1, 6, 6, 4]])
    np.testing.assert_array_equal(advantages, np.repeat(expected[..., None], 3, -1))
    np.testing.assert_array_equal(returns, advantages + values)


@pytest.mark.parametrize("sample", [-1, 160])
def test_an_order_out_of_range_is_refused_before_anything_changes(sample):
    case = random_case(0)
    case.order[-1, -1, -1] = sample
    adam = fresh(case.parameters)
    with pytest.raises(IndexError):
        case.update(adam)
    assert_same(adam, fresh(case.parameters))


@pytest.mark.parametrize(
    ("message", "attempt"),
    [
        ("returns", lambda case: case.with_samples(returns=case.samples.returns[:, 1:]).update()),
        ("order", lambda case: replace(case, order=case.order[1:]).update()),
        ("minibatch", lambda case: replace(case, minibatch=0).update()),
        ("steps", lambda case: case.update(steps=range(7))),
        ("parameters", lambda case: case.update(fresh(case.parameters[:, 1:]))),
        ("parameters", lambda case: case.update(fresh(case.parameters.astype(float)))),
        (
            "parameters",
            lambda case: drawn(case.layout, np.asfortranarray(case.parameters), case.samples.observations, 0),
        ),
        ("inputs", lambda case: kernels.forward(case.layout.actor, case.parameters, np.zeros((4, 1000)))),
        ("widths", lambda case: kernels.forward(Mlp((2, 0, 1)), case.parameters, np.zeros((4, 2)))),
    ],
)
def test_arguments_that_do_not_fit_are_refused_by_name(message, attempt):
    with pytest.raises(ValueError, match=message):
        attempt(random_case(0))
