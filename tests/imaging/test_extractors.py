"""Grids against SciPy, and each extractor's promises: no seams, and no trace of missing pixels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from ebem_dist.imaging import grids
from ebem_dist.imaging.features import Features
from ebem_dist.imaging.features.filters import Filters, Texture
from ebem_dist.imaging.features.reduction import Reduction, class_axes, signal_axes
from ebem_dist.windows import whole


def noise(*shape, holes=0.0):
    rng = np.random.default_rng(0)
    values = rng.random(shape, np.float32)
    values[rng.random(shape) < holes] = np.nan
    return values


@pytest.mark.parametrize("shape", [(1, 1, 1), (12, 700, 3), (7, 9, 11, 2)])
@pytest.mark.parametrize("holes", [0, 0.2])
def test_blur_equals_scipy(shape, holes):
    values, axes = noise(*shape, holes=holes), range(len(shape) - 1)
    sums, weights = (
        ndimage.gaussian_filter(one, 2, mode="constant", radius=5, axes=axes)
        for one in (np.nan_to_num(values), 1.0 - np.isnan(values))
    )
    assert_allclose(grids.blur(values, 2), sums / weights, 1e-5)


def test_pooling_and_interpolating_equal_their_twins():
    values = noise(12, 10, 2, holes=0.1)
    padded = np.pad(values, ((0, 0), (0, 2), (0, 0)), constant_values=np.nan)
    cells = grids.pool(values, 4)
    assert_allclose(cells, np.nanmean(padded.reshape(3, 4, 3, 4, 2), axis=(1, 3)), 1e-5)
    zoomed = ndimage.zoom(cells, (4, 4, 1), order=1, mode="nearest", grid_mode=True)
    assert_allclose(grids.interpolate(cells, 4, (12, 10)), zoomed[:, :10], 1e-5)


def features_with(extractor, channels):
    names = tuple("abcdef"[:channels])
    return Features(names, "grey", "float32", None, tuple(range(channels)), extractor=extractor)


@pytest.mark.parametrize("extractor", [Filters(), Texture()], ids=["filters", "texture"])
@pytest.mark.parametrize("shape", [(130, 151, 1), (130, 120, 5), (70, 66, 9, 1)])
def test_a_window_has_the_features_of_the_whole(extractor, shape):
    values, features = noise(*shape), features_with(extractor, shape[-1])
    valid = np.ones(shape[:-1], bool)
    valid[:3, :3] = False  # So the whole has missing pixels, and the window has none.
    window = (slice(44, 52), slice(36, 44), slice(0, 8))[: len(shape) - 1]
    assert features.widen(window, shape[:-1])[0].start > 3
    cells = tuple(slice(s.start // extractor.stride, s.stop // extractor.stride) for s in window)
    expected = features.cells(values, valid, whole(shape[:-1]))[cells]
    assert_array_equal(features.cells(values, valid, window), expected)


@pytest.mark.parametrize("extractor", [Filters(), Texture()], ids=["filters", "texture"])
def test_the_edge_of_no_data_is_no_structure(extractor):
    values, features = np.full((64, 64, 2), 0.5, np.float32), features_with(extractor, 2)
    valid, expected = np.ones((64, 64), bool), features.cells(values, None, whole((64, 64)))
    valid[16:32, 16:32], values[16:32, 16:32] = False, 9
    found = features.cells(values, valid, whole((64, 64)))
    missing = np.isnan(found).all(axis=-1)
    assert missing.mean() == 1 / 16
    assert_allclose(found[~missing], expected[~missing], atol=0.02)


def spectra(bands=60):
    """Two materials that differ faintly in all bands, under strong noise in the first ten."""
    rng, truth = np.random.default_rng(0), np.indices((64, 64))[1] // 32
    spread = np.where(np.arange(bands) < 10, 30, 1)
    return (truth[..., None] + spread * rng.standard_normal((64, 64, bands))).astype("f4"), truth


def test_signal_axes_pass_over_strong_noise():
    cube, truth = spectra()
    axes = signal_axes([cube], 1, 12)
    assert axes.shape[1] == 1
    found = Reduction.of(cube.reshape(-1, 60), axes).apply(cube)[..., 0]
    assert np.mean((found > 0) == truth) > 0.99
    assert not signal_axes([cube[:, :32]], 1, 12).size


def test_a_reduction_estimates_missing_bands():
    cube, truth = spectra()
    reduction = Reduction.of(cube.reshape(-1, 60), signal_axes([cube], 1, 12))
    complete = reduction.apply(cube)
    cube[..., 10:35], cube[0, 0] = np.nan, np.nan
    found = reduction.apply(cube)
    assert np.isnan(found).sum() == 1
    assert np.nanmean(found[truth == 1]) == pytest.approx(complete[truth == 1].mean(), rel=0.05)


def test_class_axes_find_classes_with_equal_means():
    rng = np.random.default_rng(0)
    inner, outer = rng.standard_normal((2, 2000, 20))
    outer[:, 7] += rng.choice([-8, 8], 2000)
    axes = class_axes([inner, outer], 1e-3, 0)
    assert np.linalg.norm(np.linalg.qr(axes)[0][7]) > 0.99
