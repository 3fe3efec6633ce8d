"""Regions of a photograph: EBEM on colour, texture and position, smoothed, then merged."""

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.growth.fitting import Rows, fit
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.result import FitResult
from ebem_dist.imaging.regions.descriptors import RESOLUTION, Descriptors
from ebem_dist.imaging.regions.grids import enlarge
from ebem_dist.imaging.regions.merging import Graph, merge
from ebem_dist.imaging.smoothing import smooth
from ebem_dist.imaging.smoothing.small_regions import connected, drop_small

DISTINCT = 4.8
"""How distinct two neighbours must be to stay apart, at coarseness 1."""
_SAMPLE = 2048
_MOST = np.iinfo(np.uint16).max


def regions(
    rgb: Array, valid: Array | None, coarseness: float = 1.0, seed: int = 0
) -> tuple[Array, FitResult]:
    """Region numbers from 1, largest first, for (h, w, 3) sRGB values from 0 to 1, and the fit.

    Pixels that are invalid or not finite get 0. A larger `coarseness` only merges further.
    """
    rgb = np.ascontiguousarray(rgb, np.float32)
    valid = np.ones(rgb.shape[:2], bool) if valid is None else np.ascontiguousarray(valid, bool)
    if not np.isfinite(rgb.sum()):
        valid = valid & np.isfinite(rgb).all(axis=2)
    if not valid.any():
        raise InputError("it has no valid pixel")
    seen = Descriptors.of(rgb, valid)
    parts, result = pieces(seen, seed)
    graph = Graph.of(parts, seen)
    leaders = merge(graph, DISTINCT * coarseness)
    areas = np.bincount(leaders, np.bincount(parts.ravel())[1:])
    ranks = np.argsort(np.argsort(-areas, kind="stable")) + 1
    numbers = np.r_[0, np.minimum(ranks[leaders], _MOST)].astype(np.uint16)
    return enlarge(numbers[parts], seen.rgb, rgb, valid), result


def pieces(seen: Descriptors, seed: int) -> tuple[Array, FitResult]:
    """The connected parts of the smoothed components, numbered from 1."""
    options = FitOptions(
        pixels=True,
        stop="gap",
        # Too many components do no harm, since their pieces are merged.
        threshold=0.05,
        max_components=12,
        covariance_type="full",
        resolution=RESOLUTION,
        tol=5e-4,
        seed=seed,
    )
    rows = Rows(seen.features[seen.valid])
    result = fit(rows, options, summary=rows.summary(seed, _SAMPLE))
    labels = smooth(seen.features, seen.valid, result.predictor, 0.3)
    return connected(drop_small(labels, 4)), result
