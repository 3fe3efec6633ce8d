"""Regions of generated photographs, and their fast parts against slow twins."""

import numpy as np
import pytest

from ebem_dist.errors import InputError
from ebem_dist.imaging.features.filters import Texture
from ebem_dist.imaging.regions import find_regions, grids, pieces, regions
from ebem_dist.imaging.regions.descriptors import Descriptors
from ebem_dist.imaging.regions.merging import Graph, merge
from ebem_dist.windows import cut, whole


def photograph(h=120, w=160):
    """Sky over ground with two red discs, and the true regions."""
    y, x = np.indices((h, w)) / h
    truth = (y > 0.5).astype(int)
    truth[np.hypot(y - 0.5, x - 0.3) < 0.2] = 2
    truth[np.hypot(y - 0.5, x - 1.0) < 0.17] = 3
    colours = np.array([[0.4, 0.6, 0.9], [0.2, 0.5, 0.2], [0.8, 0.1, 0.1], [0.8, 0.1, 0.1]])
    noise = np.random.default_rng(0).standard_normal((h, w, 3), np.float32)
    return (colours[truth] + 0.1 * x[..., None] + 0.02 * noise).astype(np.float32), truth


def part(values, valid=None):
    return (
        whole(values.shape[:2]),
        values,
        np.ones(values.shape[:2], bool) if valid is None else valid,
    )


def agreement(labels, truth):
    """The share of pixels in the region that holds most of their true one; no region serves two."""
    best = [np.bincount(labels[truth == t]).argmax() for t in range(truth.max() + 1)]
    assert len(set(best)) == len(best)
    return (np.array(best)[truth] == labels).mean()


@pytest.mark.parametrize(("h", "w", "least"), [(120, 160, 0.97), (900, 1200, 0.99)])
def test_regions_are_found_at_any_size(h, w, least):
    rgb, truth = photograph(h, w)
    labels, result = regions(rgb, None)
    assert labels.dtype == np.uint16
    assert result.predictor.classes >= 3
    assert agreement(labels, truth) > least
    assert np.bincount(labels.ravel())[1:].all()


@pytest.mark.parametrize("extractor", [None, Texture()])
def test_texture_alone_separates_regions(extractor):
    y, x = np.indices((160, 240))
    grey = 0.5 + 0.15 * np.where(x < 120, np.sin(1.7 * x), 0)
    grey += 0.01 * np.random.default_rng(0).standard_normal(y.shape)
    labels = regions(np.dstack([grey] * 3), None, extractor=extractor)[0]
    assert agreement(labels, (x >= 120).astype(int)) > 0.95


def test_coarser_regions_are_unions_of_finer_ones():
    rgb = photograph()[0]
    fine, usual, coarse = (regions(rgb, None, c)[0].astype(int) for c in (0.05, 1, 1000))
    assert fine.max() > usual.max() > coarse.max() == 1
    assert len(np.unique(fine * 1000 + usual)) == fine.max()


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 2), (7, 1), (40, 40), (1, 50_000)])
def test_a_plain_image_is_one_region(shape):
    np.testing.assert_array_equal(regions(np.ones((*shape, 3), np.float32), None)[0], 1)


def test_invalid_pixels_are_zero_and_have_no_effect():
    rgb = photograph(240, 320)[0]
    valid = np.random.default_rng(0).random(rgb.shape[:2]) > 0.02
    valid[:50, :70] = False
    labels = regions(rgb, valid)[0]
    np.testing.assert_array_equal(labels > 0, valid)
    rgb[~valid] = np.nan
    np.testing.assert_array_equal(regions(rgb, None)[0], labels)
    with pytest.raises(InputError, match="no valid pixel"):
        regions(rgb, np.zeros_like(valid))


def test_merging_equals_measuring_afresh_at_each_step():
    rgb = photograph(45, 60)[0]
    seen = Descriptors.of([part(rgb)], rgb.shape[:2])
    labels = parts = np.arange(1, 49).reshape(6, 8).repeat(8, 0).repeat(8, 1)[:45, :60]
    while (costs := (graph := Graph.of(labels, seen)).distinctness(slice(None))).min() < 2:
        kept, gone = graph.pairs[costs.argmin()] + 1
        labels = np.unique(np.where(labels == gone, kept, labels), return_inverse=True)[1] + 1
    fast = merge(Graph.of(parts, seen), 2)[parts - 1]
    assert 1 < labels.max() < 40
    assert len(np.unique(fast)) == labels.max() == len(np.unique(fast * 100 + labels))


def test_the_seed_decides_the_pieces():
    rgb = photograph()[0]
    seen = Descriptors.of([part(rgb)], rgb.shape[:2])
    first, again, other = (pieces(seen, seed)[0] for seed in (3, 3, 4))
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()


def test_shrinking_gives_the_mean_of_the_valid_pixels():
    rng = np.random.default_rng(0)
    values, valid = rng.random((12, 18, 3), np.float32), rng.random((12, 18)) > 0.2
    cells = np.dstack([values * valid[..., None], valid]).reshape(4, 3, 6, 3, 4).sum(axis=(1, 3))
    [(means, _)] = grids.shrink([part(values, valid)], (12, 18), [(4, 6)])
    np.testing.assert_allclose(means, cells[..., :3] / cells[..., 3:], 1e-5)


def test_windows_give_the_regions_of_the_whole():
    rgb = photograph(300, 400)[0]
    parts = [(w, *part(rgb[w].copy())[1:]) for w in cut((300, 400), (130, 170))]
    found, expected = find_regions(parts, (300, 400), 1.0, 0, None), regions(rgb, None)[0]
    for one in parts:
        np.testing.assert_array_equal(found.label(*one), expected[one[0]])


def test_enlarging_follows_edges_inside_cells():
    y, x = np.indices((64, 64))
    truth, valid = 1 + (x + 0.4 * y > 41), np.ones((64, 64), bool)
    rgb = np.dstack([truth / 2] * 3).astype(np.float32)
    colours = grids.shrink([part(rgb)], (64, 64), [(16, 16)])[0][0]
    coarse = (1 + (colours[..., 0] > 0.75)).astype(np.uint16)
    errors = (grids.Enlarger(coarse, colours, (64, 64))(*part(rgb, valid)) != truth).sum()
    assert errors < (coarse.repeat(4, 0).repeat(4, 1) != truth).sum() / 10
