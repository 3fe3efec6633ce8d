"""The compiled passes against their twins."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ebem_dist.growth.fitting import Rows, fit
from ebem_dist.growth.options import FitOptions
from ebem_dist.imaging import colours
from ebem_dist.imaging.labelling import tally
from ebem_dist.mixture.data import MemoryData
from ebem_dist.mixture.em import em, em_in_few_passes
from ebem_dist.mixture.family import COVARIANCES, Family
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import MISSING, Predictor


def case(seed, n=None):
    """Points, weights and a mixture, of sizes that the seed chooses."""
    rng = np.random.default_rng(seed)
    d, k, n = rng.integers(1, 12), rng.integers(1, 7), n or rng.integers(200, 3000)
    roots = rng.normal(size=(k, d, 3 * d)) / np.sqrt(3 * d)
    means = rng.normal(size=(k, d))
    mixture = Mixture(rng.dirichlet(np.full(k, 9)), means, roots @ roots.transpose(0, 2, 1))
    return means[rng.integers(k, size=n)] + rng.normal(size=(n, d)), rng.uniform(0, 3, n), mixture


def family(d, blur=0.0):
    return Family(COVARIANCES["full"], np.full(d, blur), np.zeros(d))


def parameters(mixture):
    return mixture.weights, mixture.means, mixture.covariances


@pytest.mark.parametrize("seed", range(12))
def test_em_step_equals_its_twin(seed):
    x, w, mixture = case(seed)
    blur, noise = 0.05 * (seed % 2), 0.1 * (seed % 3 == 0)
    mixture = mixture.with_noise(noise, -2.0 * x.shape[1])
    found = em(MemoryData(x, w), mixture, family(x.shape[1], blur), 0, 1)
    right = naive.em_step(x, w, *parameters(mixture), blur, noise, np.exp(-2.0 * x.shape[1]))
    ours = (found.log_likelihood, *parameters(found.mixture), found.mixture.noise)
    for value, expected in zip(ours, right, strict=True):
        assert_allclose(value, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("d", "apart"), [(12, 3.0), (13, 0.2), (33, 1.0), (64, 0.6)])
def test_wide_em_step_equals_its_twin(d, apart):
    """Components that are far apart take their moments over their own points alone."""
    rng = np.random.default_rng(d)
    roots, means = rng.normal(size=(9, d, 5 * d)) / np.sqrt(5 * d), rng.normal(0, apart, (9, d))
    mixture = Mixture(np.full(9, 1 / 9), means, roots @ roots.transpose(0, 2, 1))
    owners = rng.integers(8, size=3001)
    owners[:150] = 8  # Later runs of points have none of the last component's.
    x, w = means[owners] + rng.normal(size=(3001, d)), rng.uniform(0, 3, 3001) ** 4
    found = em(MemoryData(x, w), mixture, family(d), 0, 1)
    right = naive.em_step(x, w, *parameters(mixture), 0.0, 0.0, 0.0)
    for value, expected in zip(
        (found.log_likelihood, *parameters(found.mixture)), right[:4], strict=True
    ):
        assert_allclose(value, expected, rtol=1e-4, atol=1e-4)


def with_gaps(seed):
    """A case in which each row but its first value may be missing."""
    x, w, mixture = case(seed, 150)
    x[:, 1:][np.random.default_rng(seed).random(x[:, 1:].shape) < 0.3] = np.nan
    return x, w, mixture


@pytest.mark.parametrize("seed", range(3))
def test_em_step_with_missing_values_equals_its_twin(seed):
    x, w, mixture = with_gaps(seed)
    found = em(MemoryData(x, w), mixture, family(x.shape[1]), 0, 1)
    right = naive.em_step_with_missing(x, w, *parameters(mixture))
    for ours, expected in zip(
        (found.log_likelihood, *parameters(found.mixture)), right, strict=True
    ):
        assert_allclose(ours, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_prediction_with_missing_values_equals_its_twin(seed):
    x, _, mixture = with_gaps(seed)
    x, mixture = 50 * x, mixture.with_gaussians(50 * mixture.means, 2500 * mixture.covariances)
    joint = naive.marginal_log_joint(x, *parameters(mixture))
    density = np.logaddexp.reduce(joint, axis=1)
    found = Predictor.of(mixture).predict(x, densities=True, probabilities=True)
    assert_array_equal(found.labels, joint.argmax(axis=1))
    assert_allclose(found.log_densities, density, rtol=1e-9)
    assert_allclose(found.probabilities, np.exp(joint - density[:, None]), atol=1e-9)


def test_missing_values_are_drawn_given_the_others():
    covariance = np.array([[[1, 0.8], [0.8, 1]]])
    mixture = Mixture(np.ones(1), np.zeros((1, 2)), covariance)
    rows = np.tile([2, np.nan], (4000, 1))
    drawn = MemoryData(rows).inspect(mixture, family(2), np.ones(1), seed=0).drawn
    assert_allclose([drawn.mean(axis=0), drawn.std(axis=0)], [[2, 1.6], [0, 0.6]], atol=0.03)
    assert_allclose(Predictor.of(mixture).coordinates(rows[:1]), [[2, 1.6]])


def test_a_projection_gives_the_density_of_the_mixture_in_all_columns():
    x, _ = naive.blobs(0, 300, np.random.default_rng(0).normal(0, 2, (3, 80)))
    x *= np.arange(1, 81)
    result = fit(Rows(x), FitOptions(noise=False))
    density = np.logaddexp.reduce(naive.log_joint(x, *parameters(result.predictor.mixture)), axis=1)
    assert result.predictor.reduced.dimension < 5
    assert_allclose(result.predictor.log_densities(x), density, rtol=1e-8)
    assert result.log_likelihood == pytest.approx(density.mean(), abs=0.05)


def test_a_component_too_tight_for_float32_is_exact():
    x, _ = naive.blobs(0, 500, [[0, 0], [1e7, 0]])
    x, w = x / 1e7, np.ones(500)
    mixture = Mixture(
        np.full(2, 0.5), np.array([[0.0, 0], [1, 0]]), np.tile(np.eye(2) / 1e14, (2, 1, 1))
    )
    found = em(MemoryData(x), mixture, family(2), 0, 1).mixture
    assert_allclose(found.covariances, naive.em_step(x, w, *parameters(mixture))[3], rtol=1e-6)


@pytest.mark.parametrize("squarem", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_likelihood_never_falls(seed, squarem):
    x, w, mixture = case(seed, 3000)
    runs = [
        em(MemoryData(x, w), mixture, family(x.shape[1], 0.01), 0, n, squarem) for n in range(1, 14)
    ]
    assert np.diff([run.log_likelihood for run in runs]).min() > -1e-5


def test_threads_do_not_change_the_statistics():
    x, w, mixture = case(5, 200_000)
    one, two = (MemoryData(x, w, threads=n).expect(mixture, family(x.shape[1])) for n in (1, 2))
    assert_array_equal(one, two)


def test_few_passes_reach_the_optimum_that_plain_em_needs_many_for():
    x, _ = naive.blobs(0, 400_000, [[0, 0], [2.5, 0], [0, 2.5]])
    start = Mixture(
        np.full(3, 1 / 3), np.array([[0.3, 0], [2, 0], [0, 2]]), np.tile(np.eye(2), (3, 1, 1))
    )
    best = em(MemoryData(x), start, family(2), 0, 400, squarem=False).mixture
    data = MemoryData(x)
    found = em_in_few_passes(data, MemoryData(x[:40_000]), start, family(2), 1e-6, 6)
    plain = em(MemoryData(x), start, family(2), 0, data.passes, squarem=False)
    assert abs(found.mixture.means - best.means).max() < 0.003
    assert abs(plain.mixture.means - best.means).max() > 0.03


@pytest.mark.parametrize("seed", range(8))
def test_prediction_equals_its_twin(seed):
    x, _, mixture = case(seed)
    x, mixture = x + 1e6, Mixture(mixture.weights, mixture.means + 1e6, mixture.covariances)
    joint = naive.log_joint(x, *parameters(mixture))
    density = np.logaddexp.reduce(joint, axis=1)
    shares = np.exp(joint - density[:, None])
    found = Predictor.of(mixture).predict(x, densities=True, probabilities=True, threads=2)
    assert_array_equal(found.labels, joint.argmax(axis=1))
    assert_allclose(found.log_densities, density, rtol=1e-9)
    assert_allclose(found.probabilities, shares, atol=1e-9)
    owners = np.arange(len(mixture)) // 2
    pooled = Predictor(mixture, np.arange(x.shape[1]), owners).predict(x, probabilities=True)
    expected = shares @ np.eye(owners.max() + 1)[owners]
    assert_allclose(pooled.probabilities, expected, atol=1e-9)
    assert_array_equal(pooled.labels, expected.argmax(axis=1))


def test_noise_and_missing_rows_have_labels_of_their_own():
    mixture = Mixture(np.ones(1), np.zeros((1, 1)), np.ones((1, 1, 1))).with_noise(0.1, -5.0)
    found = Predictor.of(mixture).predict(
        np.array([[0], [1e9], [np.nan], [-np.inf]]), densities=True
    )
    assert found.labels.tolist() == [0, 1, MISSING, MISSING]
    assert_allclose(found.log_densities[1:], [np.log(0.1) - 5, np.nan, np.nan])


def test_draws_follow_weight_times_responsibility():
    x, _ = naive.blobs(1, 60_000, [[0], [1.5]])
    x, w = np.sort(x, axis=0), np.linspace(0.2, 1, 60_000)
    mixture = Mixture(np.full(2, 0.5), np.array([[0.0], [1.5]]), np.ones((2, 1, 1)))
    found = MemoryData(x, w).inspect(mixture, family(1), np.full(2, 0.3), seed=0)
    _, weights, means, covariances, _ = naive.em_step(x, w, *parameters(mixture))
    for k, sample in enumerate(found.drawn[own] for own in found.members()):
        assert len(sample) == pytest.approx(0.3 * weights[k] * w.sum(), rel=0.05)
        assert sample.mean() == pytest.approx(means[k, 0], abs=0.05)
        assert sample.var() == pytest.approx(covariances[k, 0, 0], rel=0.06)
    worst = np.argsort(naive.log_joint(x, *parameters(mixture)).max(axis=1))[:50]
    assert_allclose(found.worst[:50, 0], x[worst, 0], rtol=1e-6)


@pytest.mark.parametrize(
    ("channels", "dtype"), [(1, "uint8"), (2, "uint8"), (3, "uint8"), (1, "uint16")]
)
def test_colour_counts_equal_numpy_unique(channels, dtype):
    rng = np.random.default_rng(0)
    rows = (rng.integers(6, size=(5000, channels)) * (np.iinfo(dtype).max // 5)).astype(dtype)
    bits = 8 * rows.itemsize * channels
    parts = [colours.histogram([part], bits) for part in (rows[:7], rows[7:4990], rows[4990:])]
    found = colours.merge_histograms(parts)
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    assert_array_equal(found.colours(channels, dtype), distinct)
    assert_array_equal(found.counts, counts)
    assert tally(rows[:, 0]) == tuple(np.bincount(rows[:, 0]))
