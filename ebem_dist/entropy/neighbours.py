"""The nearest-neighbour entropy estimator of Kozachenko and Leonenko."""

import math

import numpy as np

from ebem_dist.accelerate import kernel
from ebem_dist.arrays import Array
from ebem_dist.mixture.block import Frame, pack
from ebem_dist.simd import LANES, fill, load, maximum, minimum, store

_DIGAMMA_OF_4 = 1 + 1 / 2 + 1 / 3 - np.euler_gamma


def knn_entropy(sample: Array) -> float:
    """Shannon entropy, in nats, from each point's distance to its fourth neighbour."""
    n, d = sample.shape
    tiles, squares, _ = pack(sample, None, Frame.identity(d), sample.dtype)
    _fourth_neighbour(tiles, np.ascontiguousarray(sample), squares)
    ball = d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1)
    mean_log = float(np.log(np.maximum(squares[:n], np.finfo(sample.dtype).tiny)).mean())
    return float(math.log(n - 0.5) - _DIGAMMA_OF_4 + ball + d / 2 * mean_log)


@kernel
def _fourth_neighbour(tiles: Array, rows: Array, squares: Array) -> None:
    d = rows.shape[1]
    for t in range(len(tiles)):
        # The five least squared distances so far, in order; the least is to the point itself.
        a = b = c = e = f = fill(tiles, np.inf)
        for i in range(len(rows)):
            square = fill(tiles, 0.0)
            for j in range(d):
                apart = load(tiles, (t * d + j) * LANES) - rows[i, j]
                square += apart * apart
            f = minimum(f, maximum(e, square))
            e = minimum(e, maximum(c, square))
            c = minimum(c, maximum(b, square))
            b = minimum(b, maximum(a, square))
            a = minimum(a, square)
        store(squares, t * LANES, f)
