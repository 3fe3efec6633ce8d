"""The data that the search sees, in turn: a small sample, larger ones, and then all."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.growth.context import FitContext
from ebem_dist.growth.options import FitOptions
from ebem_dist.mixture.data import Data, MemoryData
from ebem_dist.mixture.em import Fit, em, em_in_few_passes
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.summary import Summary, collapse, thin

MAX_PASSES = 6
"""For one run of EM on all the data."""
_CHEAP = 1 << 19
"""The values in a sample on which EM is quick enough for moves that promise nothing."""

Sample = tuple[Array, Array]
"""Rows and their weights."""


@dataclass(frozen=True)
class Stage:
    data: Data
    converge: Callable[[Mixture], Fit]
    tol: float
    observations: float
    thorough: bool
    """Passes are cheap, so moves that promise nothing are tried too."""
    drawn: int
    """The rows to draw for each component."""
    careful: bool = False
    """Read gaps more exactly, and look for the likeliest mixture of each size on the way."""
    screens: bool = True
    """Try to split only the components whose entropy gap could pay for it."""
    is_sample: bool = True


def distinct(summary: Summary) -> Summary:
    """Small data as their distinct rows, so that neither order nor repeats change the fit."""
    if not len(summary.rows) == summary.size <= 1 << 17:
        return summary
    rows, weights = collapse(summary.rows, summary.weights)
    weights = weights / min(weights.mean(), 1)
    return Summary(len(rows), weights.sum(), summary.extremes, rows, weights)


def samples(summary: Summary, first: int, rng: np.random.Generator) -> list[Sample]:
    """Ever larger samples, of which the last is the summary's. A draw weighs about one."""
    rows, weights = summary.rows, summary.weights
    if len(rows) < summary.size:
        weights = weights / weights.min()
    found = [(rows, weights)]
    for size in (8 * first, first):
        if len(rows) > 2 * size and (size == first or size * rows.shape[1] <= _CHEAP):
            rows, weights = thin(rows, weights, size, rng)
            counts = np.rint(weights * (size / weights.sum()))
            found.insert(0, collapse(rows, counts) if size == first else (rows, counts))
    return found


def on_sample(
    sample: Sample, context: FitContext, options: FitOptions, is_first: bool, threads: int
) -> Stage:
    rows, weights = sample
    data = MemoryData(rows, weights, context.coordinates.frame, threads, options.device)
    n = max(context.observations(weights), 2)
    # EM need only be exact enough to tell whether a component is worth its price.
    tol = max(options.tol, min(context.criterion.price(context.family, n) / 20, 10 * options.tol))
    tol = options.tol if options.moves_blindly else tol
    careful = is_first and context.careful
    if options.pixels:
        tol = options.tol / 3 if careful else 10 * options.tol
    converge = partial(em, data, family=context.family, tol=tol, max_iter=options.max_iter)
    thorough = is_first or len(rows) * len(context.family.blur) <= _CHEAP
    drawn = 8 * options.drawn if careful else options.drawn
    return Stage(data, converge, tol, n, thorough, drawn, careful, options.tuning.screens)


def on_all(
    data: Data, sample: Stage, share: float, context: FitContext, options: FitOptions
) -> Stage:
    """`sample` is the stage before, which had this `share` of the rows."""
    tol, passes = options.tol * (10 if options.pixels else 0.1), min(MAX_PASSES, options.max_iter)
    converge = partial(
        em_in_few_passes, data, sample.data, family=context.family, tol=tol, max_passes=passes
    )
    n = sample.observations / share
    return Stage(data, converge, tol, n, False, sample.drawn, is_sample=False)
