"""However large --min-region is, windows need a bounded overlap."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ebem_dist.imaging.smoothing.small_regions import drop_small, reach


@pytest.mark.parametrize(("shape", "longest"), [((5, 300), 256), ((5, 5, 30), 16)])
def test_a_long_region_is_never_small(shape, longest):
    for length, left in ((longest, 0), (longest + 1, longest + 1)):
        labels = np.ones(shape, np.uint8)
        labels[(*[2] * (len(shape) - 1), slice(3, 3 + length))] = 2
        assert (drop_small(labels, 10**6) == 2).sum() == left


@pytest.mark.parametrize(("shape", "most"), [((9, 2000), 384), ((5, 5, 400), 24)])
def test_the_bounded_overlap_leaves_no_seam(shape, most):
    rng, overlap = np.random.default_rng(0), reach(10**6, len(shape))
    runs = np.repeat(np.arange(200) % 3 + 1, rng.integers(1, most, 200))[: shape[-1]]
    labels = np.where(rng.random(shape) < 0.1, 4, runs).astype(np.uint8)
    whole = drop_small(labels, 10**6)
    assert overlap == most
    assert (whole != labels).mean() > 0.2
    for at in range(overlap, shape[-1] - overlap, 7):
        window = drop_small(labels[..., at - overlap : at + overlap + 1], 10**6)
        assert_array_equal(window[..., overlap], whole[..., at])
