"""Regions of a photograph: EBEM on colour, texture and position, smoothed, then merged."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.growth.fitting import Rows, fit
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.result import FitResult
from ebem_dist.imaging.features.extractor import Extractor
from ebem_dist.imaging.regions.descriptors import RESOLUTION, Descriptors
from ebem_dist.imaging.regions.grids import Enlarger, Part
from ebem_dist.imaging.regions.merging import Graph, merge
from ebem_dist.imaging.smoothing import smooth
from ebem_dist.imaging.smoothing.small_regions import connected, drop_small
from ebem_dist.windows import whole

DISTINCT = 4.8
"""How distinct two neighbours must be to stay apart, at coarseness 1."""
_SAMPLE = 2048
_MOST = np.iinfo(np.uint16).max


class Regions(NamedTuple):
    label: Enlarger
    """Gives a part of the photograph its region numbers, from 1, largest region first."""
    total: int
    result: FitResult


def regions(
    rgb: Array,
    valid: Array | None,
    coarseness: float = 1.0,
    seed: int = 0,
    extractor: Extractor | None = None,
) -> tuple[Array, FitResult]:
    """The region numbers and the fit of (h, w, 3) sRGB values from 0 to 1 that are all in memory.

    Pixels that are invalid or not finite get 0.
    """
    rgb, shape = np.ascontiguousarray(rgb, np.float32), rgb.shape[:2]
    usable = np.asarray(np.isfinite(rgb).all(axis=2))
    part = whole(shape), rgb, usable if valid is None else usable & valid
    found = find_regions([part], shape, coarseness, seed, extractor)
    return found.label(*part), found.result


def find_regions(
    photograph: Iterable[Part],
    shape: tuple[int, ...],
    coarseness: float,
    seed: int,
    extractor: Extractor | None,
) -> Regions:
    """From one pass over the parts of a photograph. A larger `coarseness` only merges further."""
    seen = Descriptors.of(photograph, shape, extractor)
    parts, result = pieces(seen, seed)
    graph = Graph.of(parts, seen)
    leaders = merge(graph, DISTINCT * coarseness)
    areas = np.bincount(leaders, np.bincount(parts.ravel())[1:])
    ranks = np.argsort(np.argsort(-areas, kind="stable")) + 1
    numbers = np.r_[0, np.minimum(ranks[leaders], _MOST)].astype(np.uint16)
    return Regions(Enlarger(numbers[parts], seen.rgb, shape), int(numbers.max()), result)


def pieces(seen: Descriptors, seed: int) -> tuple[Array, FitResult]:
    """The connected parts of the smoothed components, numbered from 1."""
    options = FitOptions(
        pixels=True,
        stop="gap",
        # Too many components do no harm, since their pieces are merged.
        threshold=0.05,
        min_components=4,
        max_components=12,
        covariance_type="full",
        resolution=RESOLUTION[: seen.features.shape[-1]],
        grouped=False,
        tol=5e-4,
        seed=seed,
    )
    rows = Rows(seen.features[seen.valid])
    result = fit(rows, options, summary=rows.summary(seed, _SAMPLE))
    labels = smooth(seen.features, seen.valid, result.predictor, 0.3)
    return connected(drop_small(labels, 4)), result
