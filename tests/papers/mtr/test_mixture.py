import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from tests.papers.mtr.rollouts import context, rollout
from trustlab.papers.mtr.trust import mixture

N = 200


def two_groups(seed=0, n=N):
    random = np.random.default_rng(seed)
    stable = random.random(n) < 0.7
    return {"drift": np.exp(np.where(stable, -6, -2) + 0.3 * random.normal(size=n))}, stable


def trusts(descriptors_of_each, **trust):
    estimator = mixture.StableComponent(context(**{"interval": N} | trust))
    return [estimator.estimate(rollout(index, N), each) for index, each in enumerate(descriptors_of_each)]


@pytest.mark.parametrize("dimensions", [1, 2, 3])
@pytest.mark.parametrize("gap", [0, 2, 6])
def test_the_mixture_agrees_with_scikit_learn(dimensions, gap):
    random = np.random.default_rng(dimensions)
    points = random.normal(size=(600, dimensions)) @ (np.eye(dimensions) + 0.4)
    points[:150] = 0.5 * points[:150] + gap
    high = points[:, 0] > np.median(points[:, 0])
    halves = [points[~high], points[high]]
    spreads = [np.atleast_2d(np.cov(half.T, bias=True)) + 1e-3 * np.eye(dimensions) for half in halves]
    theirs = GaussianMixture(
        2,
        reg_covar=1e-3,
        init_params="random",
        weights_init=[0.5, 0.5],
        means_init=[half.mean(axis=0) for half in halves],
        precisions_init=np.linalg.inv(spreads),
    ).fit(points)
    order = np.argsort(theirs.means_[:, 0])

    ours = mixture.fit(points.T)
    responsibilities, likelihood = mixture.posteriors(ours.log_joint(mixture.quadratic_terms(points.T)))
    np.testing.assert_allclose(ours.covariances, theirs.covariances_[order], atol=1e-8)
    np.testing.assert_allclose(responsibilities.T, theirs.predict_proba(points)[:, order], atol=1e-8)
    assert likelihood == pytest.approx(theirs.score(points))


def test_the_component_with_less_drift_is_trusted():
    descriptors, stable = two_groups(1)
    np.testing.assert_allclose(trusts([two_groups()[0], descriptors])[1], stable, atol=1e-3)


def test_a_sample_is_scored_by_the_latest_fit_before_it():
    descriptors, stable = two_groups()
    [trust] = trusts([descriptors], interval=80)
    assert (trust[:80] == 1).all()
    np.testing.assert_allclose(trust[80:], stable[80:], atol=1e-3)
    later_changed = {"drift": np.where(np.arange(N) < 170, descriptors["drift"], 9.0)}
    assert (trusts([later_changed], interval=80)[0][:170] == trust[:170]).all()


def test_a_fit_lasts_until_the_next_multiple_of_the_interval():
    descriptors, stable = two_groups()
    shifted = {"drift": descriptors["drift"] * 1e4}
    found = trusts([descriptors] * 2 + [shifted] * 3, interval=2 * N, history=N)
    assert (found[1] == 1).all()
    assert (found[2] == found[3]).all() and np.abs(found[3] - stable).mean() > 0.2
    np.testing.assert_allclose(found[4], stable, atol=1e-3)


def test_a_constant_descriptor_is_dropped_alone_even_if_it_moves_between_rollouts():
    plain = [two_groups(seed)[0] for seed in range(4)]
    more = [each | {"entropy_variance": np.full(N, 10.0**seed)} for seed, each in enumerate(plain)]
    np.testing.assert_equal(trusts(more), trusts(plain))


@pytest.mark.parametrize("value", [0, 0.1, np.nan, np.inf])
def test_weights_are_one_if_drift_is_constant(value):
    each = {"drift": np.full(N, value), "consensus": two_groups()[0]["drift"]}
    assert (np.array(trusts([each] * 3)) == 1).all()


@pytest.mark.filterwarnings("error")
def test_degenerate_descriptors_never_crash():
    odd = np.array([0, 1, 1, 1 + 1e-5, -1, 1e-300, 1e300, np.inf, -np.inf, np.nan])
    for seed in range(60):
        random = np.random.default_rng(seed)
        pools = random.choice(odd, size=(3, 2, 3))
        rollouts = [
            {name: random.choice(pool, N, p=[0.98, 0.01, 0.01]) for name, pool in zip(("drift", "b"), each)}  # noqa: B905
            for each in pools
        ]
        rollouts[1]["copy"] = rollouts[1]["drift"]
        found = np.array(trusts(rollouts, interval=int(random.choice([51, 199])), history=16 + seed))
        assert ((found >= 0) & (found <= 1)).all()
