"""`plain.sweep` as two Triton kernels that make no K × n array, for float32.

The first normalises each point over the components, and the second sums each component's moments.
In both, a tile is B points of d columns, padded with zeros to (D, B), where D is a power of two.
"""

# Triton reads annotations as its own types, and ships none for mypy.
# mypy: disable-error-code="no-untyped-def, untyped-decorator, import-untyped, import-not-found"

import torch
import triton
import triton.language as tl
from torch import Tensor

from ebem_dist.mixture.gpu.plain import SCRATCH, Sweep, Terms

WIDEST = 64
"""Wider tiles and whiteners overflow the shared memory of many GPUs."""
SPAN = 4096
"""Points summed in float32 before float64 takes over. The number of points is a multiple of it."""
OPTIONS = {"num_warps": 4, "enable_fp_fusion": True}


@triton.jit
def _tile(planes, stride, points, d: tl.constexpr, D: tl.constexpr):
    j = tl.arange(0, D)[:, None]
    return tl.load(planes + j.to(tl.int64) * stride + points[None, :], j < d, 0.0)


@triton.jit
def _component(means, whiteners, k, d: tl.constexpr, D: tl.constexpr):
    i, j = tl.arange(0, D)[:, None], tl.arange(0, D)[None, :]
    whitener = tl.load(whiteners + (k * d + i) * d + j, (i < d) & (j < d), 0.0)
    return tl.load(means + k * d + i, i < d, 0.0), whitener


@triton.jit
def _half_distance(deviation, whitener, D: tl.constexpr):
    if D >= 16:  # Tensor cores take nothing smaller. Three of their products give float32's digits.
        white = tl.dot(whitener, deviation, input_precision="tf32x3")
    else:
        white = tl.sum(whitener[:, :, None] * deviation[None, :, :], 1)
    return tl.sum(white * white, 0)


# fmt: off
@triton.jit(do_not_specialize=["count"])
def normalise(
    planes, weights, means, whiteners, offsets, rates,
    nearest, likeliest, factors, expected, totals,
    stride, count, d: tl.constexpr, D: tl.constexpr, B: tl.constexpr,
):
    # fmt: on
    """A point's mass in a component is `factors` times its density over the largest one."""
    tile = tl.program_id(0)
    points = tile * B + tl.arange(0, B)
    x, weight = _tile(planes, stride, points, d, D), tl.load(weights + points)
    top, best = tl.full([B], -3e38, tl.float32), tl.full([B], -1, tl.int32)
    mass, draws = tl.zeros([B], tl.float32), tl.zeros([B], tl.float32)
    for k in range(count):
        mean, whitener = _component(means, whiteners, k, d, D)
        joint = tl.load(offsets + k) - _half_distance(x - mean, whitener, D)
        higher, best = tl.maximum(top, joint), tl.where(joint > top, k, best)
        earlier, share = tl.exp(top - higher), tl.exp(joint - higher)
        mass, draws = mass * earlier + share, draws * earlier + share * tl.load(rates + k)
        top = higher
    noise = tl.load(offsets + count)
    peak = tl.maximum(top, noise)
    gaussian, uniform = tl.exp(top - peak), tl.exp(noise - peak)
    mass = tl.maximum(mass * gaussian + uniform, 1.0)
    factor = weight * gaussian / mass
    tl.store(nearest + points, top)
    tl.store(likeliest + points, best)
    tl.store(factors + points, factor)
    tl.store(expected + points, factor * draws)
    tl.store(totals + 2 * tile, tl.sum(weight * uniform / mass))
    tl.store(totals + 2 * tile + 1, tl.sum(weight * (peak + tl.log(mass))))


# fmt: off
@triton.jit
def moments(
    planes, means, whiteners, offsets, nearest, likeliest, factors, sums,
    stride, span: tl.constexpr, d: tl.constexpr, D: tl.constexpr, B: tl.constexpr,
):
    # fmt: on
    """Fill `sums` (spans, K, d + 1, d + 1) with each span's `Statistics`."""
    k, part = tl.program_id(0), tl.program_id(1)
    mean, whitener = _component(means, whiteners, k, d, D)
    offset = tl.load(offsets + k)
    zeroth, first = tl.zeros([B], tl.float32), tl.zeros([D, B], tl.float32)
    second = tl.zeros([D, D], tl.float32) if D >= 16 else tl.zeros([D, D, B], tl.float32)
    for start in range(0, span, B):
        points = part * span + start + tl.arange(0, B)
        deviation = _tile(planes, stride, points, d, D) - mean
        below = offset - _half_distance(deviation, whitener, D) - tl.load(nearest + points)
        # A far outlier's log-density may round differently here than in `normalise`, by thousands.
        below = tl.where(tl.load(likeliest + points) == k, 0.0, tl.minimum(below, 0.0))
        mass = tl.exp(below) * tl.load(factors + points)
        weighted = deviation * mass[None, :]
        zeroth += mass
        first += weighted
        if D >= 16:
            second += tl.dot(weighted, tl.trans(deviation), input_precision="tf32x3")
        else:
            second += weighted[:, None, :] * deviation[None, :, :]
    i, j = tl.arange(0, D)[:, None], tl.arange(0, D)[None, :]
    slab = sums + (part * tl.num_programs(0) + k) * (d + 1) * (d + 1)
    row = slab + (i + 1) * (d + 1)
    tl.store(slab, tl.sum(zeroth))
    tl.store(row, tl.sum(first, 1)[:, None], i < d)
    tl.store(row + j + 1, second if D >= 16 else tl.sum(second, 2), (i < d) & (j < d))


def shape(d: int) -> dict[str, int]:
    """The kernels' constants. A narrow tile has a point for each thread of the four warps."""
    padded = max(2, triton.next_power_of_2(d))
    return {"d": d, "D": padded, "B": 64 if padded >= 16 else 128}


def step(terms: Terms) -> int:
    """The most points to give `sweep` at once."""
    return SPAN * min(max(1, SCRATCH // int(terms.whiteners.numel())), 8192)


def sweep(planes: Tensor, weights: Tensor, terms: Terms) -> Sweep:
    (d, n), count, stride = planes.shape, len(terms.means), planes.stride(0)
    constants = shape(d) | OPTIONS
    tiles, spans = n // constants["B"], n // SPAN
    nearest, factors, expected = (planes.new_empty(n) for _ in range(3))
    shares = nearest, planes.new_empty(n, dtype=torch.int32), factors
    totals, sums = planes.new_empty(tiles, 2), planes.new_zeros(spans, count, d + 1, d + 1)
    with torch.cuda.device_of(planes):
        normalise[(tiles,)](
            planes, weights, *terms, *shares, expected, totals, stride, count, **constants
        )
        moments[(count, spans)](planes, *terms[:3], *shares, sums, stride, SPAN, **constants)
    statistics = planes.new_zeros(count + 1, d + 1, d + 1, dtype=torch.float64)
    statistics[:-1] = sums.sum(0, dtype=torch.float64)
    statistics[-1, :2, 0] = totals.sum(0, dtype=torch.float64)
    return Sweep(statistics, nearest, expected)
