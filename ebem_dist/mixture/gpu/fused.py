"""`plain.sweep` as two Triton kernels that make no K × d × n array, for float32.

The first normalises each point over the components, and the second sums each component's moments.
The log-densities pass between them in memory, as computing them twice overflows the registers.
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
_JOINTS = 1 << 26
"""The log-densities that a step keeps: so many that launching it takes less time than running it."""
OPTIONS = {"num_warps": 4, "enable_fp_fusion": True}


@triton.jit
def _tile(planes, stride, points, d: tl.constexpr, D: tl.constexpr):
    j = tl.arange(0, D)[:, None]
    return tl.load(planes + j.to(tl.int64) * stride + points[None, :], j < d, 0.0)


@triton.jit
def _mean(means, k, d: tl.constexpr, D: tl.constexpr):
    i = tl.arange(0, D)[:, None]
    return tl.load(means + k * d + i, i < d, 0.0)


@triton.jit
def _half_distance(deviation, whiteners, k, d: tl.constexpr, D: tl.constexpr):
    i, j = tl.arange(0, D)[:, None], tl.arange(0, D)[None, :]
    whitener = tl.load(whiteners + (k * d + i) * d + j, (i < d) & (j < d), 0.0)
    if D >= 16:  # Tensor cores take nothing smaller. Three of their products give float32's digits.
        # Warps share out a product's rows, so with a point in each row none sums across warps.
        white = tl.dot(tl.trans(deviation), tl.trans(whitener), input_precision="tf32x3")
        half = tl.sum(white * white, 1)
    else:
        white = tl.sum(whitener[:, :, None] * deviation[None, :, :], 1)
        half = tl.sum(white * white, 0)
    return half


# fmt: off
@triton.jit(do_not_specialize=["count"])
def normalise(
    planes, weights, means, whiteners, offsets, rates,
    joints, nearest, factors, expected, totals,
    stride, count, d: tl.constexpr, D: tl.constexpr, B: tl.constexpr,
):
    # fmt: on
    """A point's mass in component k is `factors * exp(joints[k] - nearest)`."""
    tile = tl.program_id(0)
    points = tile * B + tl.arange(0, B)
    x, weight = _tile(planes, stride, points, d, D), tl.load(weights + points)
    top = tl.full([B], -3e38, tl.float32)
    mass, draws = tl.zeros([B], tl.float32), tl.zeros([B], tl.float32)
    for k in range(count):
        deviation = x - _mean(means, k, d, D)
        joint = tl.load(offsets + k) - _half_distance(deviation, whiteners, k, d, D)
        tl.store(joints + k * tl.num_programs(0) * B + points, joint)
        higher = tl.maximum(top, joint)
        earlier, share = tl.exp(top - higher), tl.exp(joint - higher)
        mass, draws = mass * earlier + share, draws * earlier + share * tl.load(rates + k)
        top = higher
    noise = tl.load(offsets + count)
    peak = tl.maximum(top, noise)
    gaussian, uniform = tl.exp(top - peak), tl.exp(noise - peak)
    mass = tl.maximum(mass * gaussian + uniform, 1.0)
    factor = weight * gaussian / mass
    tl.store(nearest + points, top)
    tl.store(factors + points, factor)
    tl.store(expected + points, factor * draws)
    tl.store(totals + 2 * tile, tl.sum(weight * uniform / mass))
    tl.store(totals + 2 * tile + 1, tl.sum(weight * (peak + tl.log(mass))))


# fmt: off
@triton.jit
def moments(
    planes, means, joints, nearest, factors, sums,
    stride, span: tl.constexpr, d: tl.constexpr, D: tl.constexpr, B: tl.constexpr,
):
    # fmt: on
    """Fill `sums` (spans, K, d + 1, d + 1) with each span's `Statistics`."""
    k, part = tl.program_id(0), tl.program_id(1)
    mean, own = _mean(means, k, d, D), joints + k * tl.num_programs(1) * span
    zeroth, first = tl.zeros([B], tl.float32), tl.zeros([D, B], tl.float32)
    second = tl.zeros([D, D], tl.float32) if D >= 16 else tl.zeros([D, D, B], tl.float32)
    for start in range(0, span, B):
        points = part * span + start + tl.arange(0, B)
        deviation = _tile(planes, stride, points, d, D) - mean
        below = tl.load(own + points) - tl.load(nearest + points)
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


def shapes(d: int) -> tuple[dict[str, int], dict[str, int]]:
    """The constants of `normalise` and of `moments`.

    A narrow tile has a point for each thread of the four warps. The widest is halved in `moments`,
    to leave registers for the sums.
    """
    padded = max(2, triton.next_power_of_2(d))
    tile = {"d": d, "D": padded, "B": 64 if padded >= 16 else 128}
    return tile, tile | {"span": SPAN, "B": min(tile["B"], 2048 // padded)}


def step(terms: Terms) -> int:
    """The most points to give `sweep` at once. It bounds the memory, and offsets to 32 bits."""
    count, d = terms.means.shape
    spans = min(SCRATCH // (count * d * d), _JOINTS // (count * SPAN), 8192)
    return SPAN * max(1, spans)


def sweep(planes: Tensor, weights: Tensor, terms: Terms) -> Sweep:
    (d, n), count, stride = planes.shape, len(terms.means), planes.stride(0)
    first, second = (constants | OPTIONS for constants in shapes(d))
    tiles, spans = n // first["B"], n // SPAN
    nearest, factors, expected = (planes.new_empty(n) for _ in range(3))
    shares = planes.new_empty(count, n), nearest, factors
    totals, sums = planes.new_empty(tiles, 2), planes.new_zeros(spans, count, d + 1, d + 1)
    with torch.cuda.device_of(planes):
        normalise[(tiles,)](
            planes, weights, *terms, *shares, expected, totals, stride, count, **first
        )
        moments[(count, spans)](planes, terms.means, *shares, sums, stride, **second)
    statistics = planes.new_zeros(count + 1, d + 1, d + 1, dtype=torch.float64)
    statistics[:-1] = sums.sum(0, dtype=torch.float64)
    statistics[-1, :2, 0] = totals.sum(0, dtype=torch.float64)
    return Sweep(statistics, nearest, expected)
