"""Potts smoothing and the removal of specks, against slow and obvious twins."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.special import softmax
from scipy.stats import multivariate_normal

from ebem_dist.imaging import smoothing
from ebem_dist.imaging.smoothing import drop_small, halo, potts, smooth
from ebem_dist.imaging.smoothing.small_regions import connected
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor

MEANS = np.array([[60.0, 70], [100, 90], [130, 140], [170, 120]])
COVARIANCES = np.tile([[200.0, 60], [60, 150]], (4, 1, 1))
MODEL = Predictor(
    Mixture(np.array([0.4, 0.3, 0.2, 0.1]), MEANS, COVARIANCES),
    np.arange(2),
    np.array([0, 1, 1, 2]),
)


def scene(shape, seed=0):
    """Noisy features, a mask with holes, and the true classes from 1."""
    rng = np.random.default_rng(seed)
    components = ndimage.gaussian_filter(rng.standard_normal((4, *shape)), [0] + [4] * len(shape))
    components = components.argmax(axis=0)
    noise = rng.multivariate_normal([0, 0], COVARIANCES[0], shape)
    return MEANS[components] + noise, rng.random(shape) > 0.03, MODEL.owners[components] + 1


def shifted(array, offset):
    """Each pixel's neighbour at this offset, or zero beyond the edge."""
    return ndimage.shift(array, [-o for o in offset] + [0] * (array.ndim - len(offset)), order=0)


def slow_beliefs(features, valid, strength):
    mixture, ndim = MODEL.mixture, valid.ndim
    priors = np.bincount(MODEL.owners, mixture.weights)[MODEL.owners]
    weights = mixture.weights / priors ** (smoothing.LEVELLING * min(strength, 1))
    pairs = zip(mixture.means, mixture.covariances, strict=True)
    densities = [multivariate_normal(*p).logpdf(features).reshape(valid.shape) for p in pairs]
    shares = softmax(np.stack(densities, axis=-1) + np.log(weights), axis=-1)
    beliefs = evidence = shares @ np.eye(3)[MODEL.owners]
    scaled, axes = features / smoothing.contrast_scale(MODEL), np.eye(ndim, dtype=int)
    for stride in smoothing.strides(ndim, strength):
        votes = np.zeros_like(beliefs)
        for offset in stride * np.vstack([0 * axes[0], axes, -axes]):
            square = ((scaled - shifted(scaled, offset)) ** 2).sum(axis=-1, keepdims=True)
            coupling = potts.ACROSS_EDGES + (1 - potts.ACROSS_EDGES) / (1 + square)
            votes += coupling * shifted(beliefs * valid[..., None], offset)
        pull = smoothing.PULL * strength / (2 * ndim + 1)
        beliefs = softmax(np.log(evidence + potts.POSTERIOR_FLOOR) + pull * votes, axis=-1)
    return beliefs


def slow_regions(labels):
    parts = np.zeros(labels.shape, int)
    for value in np.unique(labels[labels > 0]):
        found = ndimage.label(labels == value)[0]
        parts += np.where(found > 0, found + parts.max(), 0)
    return parts


def slow_drop(labels, least):
    parts, axes = slow_regions(labels), np.eye(labels.ndim, dtype=int)
    settled = np.where(np.bincount(parts.ravel())[parts] >= least, labels, 0)
    for _ in range(least - 1):
        around = np.stack([shifted(settled, o) for o in np.vstack([-axes, axes])], axis=-1)
        for at in map(tuple, np.argwhere((settled == 0) & (labels > 0))):
            seen = [label for label in around[at] if label]
            settled[at] = max(seen, key=seen.count, default=0)
    return np.where(settled > 0, settled, labels)


@pytest.mark.parametrize("shape", [(1, 1), (1, 70), (70, 1), (45, 130), (9, 20, 23), (1, 12, 64)])
@pytest.mark.parametrize("strength", [0, 0.4, 1, 3])
def test_smoothing_equals_its_twin(shape, strength):
    features, valid, _ = scene(shape)
    beliefs = slow_beliefs(features, valid, strength)
    clear = np.diff(np.sort(beliefs)[..., -2:])[..., 0] > 1e-3
    expected = (beliefs.argmax(axis=-1) + 1) * valid
    assert clear.mean() > 0.99
    np.testing.assert_array_equal(smooth(features, valid, MODEL, strength)[clear], expected[clear])


def test_smoothing_removes_most_errors():
    features, _, truth = scene((120, 120))
    plain, smoothed = ((smooth(features, None, MODEL, s) != truth).mean() for s in (0, 1))
    assert smoothed < plain / 3


def test_a_thin_line_of_strong_contrast_survives():
    features = np.tile(MEANS[0], (21, 40, 1))
    features[10] = MEANS[3]
    np.testing.assert_array_equal(smooth(features, None, MODEL)[:, 20], [1] * 10 + [3] + [1] * 10)


@pytest.mark.parametrize("shape", [(150, 170), (48, 50, 52)])
@pytest.mark.parametrize(("strength", "least"), [(1, 0), (0, 5), (2.5, 4)])
def test_a_window_with_its_halo_equals_the_whole(shape, strength, least):
    features, valid, _ = scene(shape)
    whole = drop_small(smooth(features, valid, MODEL, strength), least)
    overlap, rng = halo(len(shape), strength, least), np.random.default_rng(1)
    for _ in range(4):
        window = tuple(slice(rng.integers(1, 7), size - rng.integers(1, 7)) for size in shape)
        part = drop_small(smooth(features[window], valid[window], MODEL, strength), least)
        inside = (slice(overlap, -overlap),) * len(shape)
        assert part[inside].size
        np.testing.assert_array_equal(part[inside], whole[window][inside])


@pytest.mark.parametrize("shape", [(100, 110), (40, 70, 33)])
def test_blocks_leave_no_seam(shape, monkeypatch):
    features, valid, _ = scene(shape)
    whole = smooth(features, valid, MODEL)
    monkeypatch.setattr(smoothing, "_BLOCK", 1)
    np.testing.assert_array_equal(smooth(features, valid, MODEL), whole)


def test_what_invalid_pixels_hold_does_not_matter():
    features, valid, _ = scene((40, 50))
    expected = smooth(features, valid, MODEL)
    features[~valid] = np.nan
    np.testing.assert_array_equal(smooth(features, None, MODEL), expected)
    features[~valid] = 1e308
    np.testing.assert_array_equal(smooth(features, valid, MODEL), expected)


def test_a_pixel_that_lacks_a_value_is_judged_by_the_rest():
    features, _, truth = scene((80, 80))
    features[20:60, 20:60, 1] = np.nan
    labels = smooth(features, None, MODEL)
    assert labels.all()
    assert (labels == truth)[20:60, 20:60].mean() > 0.9


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_sample_types_agree(dtype):
    features = scene((40, 50))[0].round().clip(0, 255)
    agree = smooth(features.astype(dtype), None, MODEL) == smooth(features, None, MODEL)
    assert agree.mean() > 0.999


def test_many_narrow_classes():
    levels = np.arange(300.0) * 200
    model = Predictor.of(Mixture(np.full(300, 1 / 300), levels[:, None], np.ones((300, 1, 1))))
    labels = smooth(np.tile(levels, (9, 1))[..., None], None, model, 0.5)
    assert labels.dtype == np.uint16
    np.testing.assert_array_equal(labels[4], np.arange(1, 301))


@pytest.mark.parametrize("shape", [(1, 1), (30, 41), (8, 9, 10)])
@pytest.mark.parametrize("least", [1, 2, 7])
def test_dropping_specks_equals_its_twin(shape, least):
    labels = smooth(*scene(shape)[:2], MODEL, 0)
    result = drop_small(labels, least)
    assert result.dtype == labels.dtype
    np.testing.assert_array_equal(result, slow_drop(labels, least))


def test_zero_neither_spreads_nor_yields():
    labels = np.array([[1, 1, 1, 2, 0, 3, 0, 0, 0, 0]], np.uint8)
    np.testing.assert_array_equal(drop_small(labels, 3), [[1, 1, 1, 1, 0, 3, 0, 0, 0, 0]])


def test_connected_regions_equal_their_twin():
    labels = np.random.default_rng(0).integers(0, 3, (30, 40))
    ours, theirs = connected(labels), slow_regions(labels)
    assert ours.max() == theirs.max() == len(np.unique(ours * 10_000 + theirs)) - 1
    np.testing.assert_array_equal(ours == 0, labels == 0)
