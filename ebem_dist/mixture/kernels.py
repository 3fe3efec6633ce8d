"""The compiled passes over points: packing, the fused E-step, and prediction.

Points lie in tiles of shape (tiles, d, LANES). A mixture arrives as `means` (K, d), lower
triangular `whiteners` (K, d, d) with `|W (x - mean)|²` half the squared Mahalanobis distance, and
`offsets` (K + 1,): each component's weighted log-density at its mean, then that of the noise.
"""

import math
from typing import Any

import numpy as np

from ebem_dist.accelerate import inner, kernel
from ebem_dist.arrays import Array
from ebem_dist.simd import (
    LANES,
    ROOMY,
    SLOT,
    accumulate,
    drain,
    exp,
    fill,
    if_greater,
    load,
    log,
    maximum,
    store,
    total,
)

_RUN = 16
"""Tiles whose moments are summed in their own precision before they move to float64."""
_WIDE = 12
"""Columns from which it pays to pair a whitener's rows, and to `_gather` a component's points."""
_COPY = 48
"""The columns at which copying a point takes as long as its moments do."""
FARTHEST = 1e12
"""Standardised values are clipped here, so that their squares fit a float32."""


@kernel
def pack(rows: Array, columns: Array, frame: Array, tiles: Array, weights: Array) -> int:
    """Write `(rows[:, columns] - frame[0]) * frame[1]` into tiles.

    Padding and rows with a value that is not finite become zeros of weight zero. Returns the
    number of such rows.
    """
    left_out = 0
    for t in range(len(tiles)):
        first = t * LANES
        count = min(LANES, len(rows) - first)
        for j in range(len(columns)):
            column, centre, factor = columns[j], frame[0, j], frame[1, j]
            for lane in range(count):
                value = (rows[np.uint64(first + lane), np.uint64(column)] - centre) * factor
                tiles[t, j, lane] = min(max(value, -FARTHEST), FARTHEST)
        for lane in range(LANES):
            usable = lane < count
            if usable:
                for column in columns:
                    usable &= abs(rows[np.uint64(first + lane), np.uint64(column)]) < np.inf
                left_out += not usable
            if not usable:
                weights[first + lane] = 0
                for j in range(len(columns)):
                    tiles[t, j, lane] = 0
    return left_out


@inner
def _log_density(
    tiles: Array, t: int, d: int, whiteners: Array, shifts: Array, k: int, diagonal: bool
) -> Any:
    """Minus half the squared Mahalanobis distance of tile t from component k."""
    result = fill(tiles, 0.0)
    paired = d - d % 2 if ROOMY and d >= _WIDE and not diagonal else 0
    for i in range(0, paired, 2):  # Two rows of the whitener share each load.
        y, z = fill(tiles, shifts[k, i]), fill(tiles, shifts[k, i + 1])
        for j in range(i + 1):
            x = load(tiles, (t * d + j) * LANES)
            y += x * whiteners[k, i, j]
            z += x * whiteners[k, i + 1, j]
        z += load(tiles, (t * d + i + 1) * LANES) * whiteners[k, i + 1, i + 1]
        result = result - y * y - z * z
    for i in range(paired, d):
        y = fill(tiles, shifts[k, i])
        for j in range(i if diagonal else 0, i + 1):
            y += load(tiles, (t * d + j) * LANES) * whiteners[k, i, j]
        result -= y * y
    return result


@inner
def _normalise(shares: Array, start: int, count: int, top: Any) -> Any:
    """Replace `count` log-densities by their exponentials relative to `top`; give their sum."""
    mass = fill(shares, 0.0)
    for k in range(count):
        share = exp(load(shares, start + k * LANES) - top)
        store(shares, start + k * LANES, share)
        mass += share
    return mass


@inner
def _add_moments(
    tiles: Array, t: int, d: int, means: Array, k: int, r: Any, diagonal: bool, sums: Array
) -> None:
    """Add tile t's moments about mean k. Slots of `sums` follow the deviations, row by row."""
    base = d * LANES
    accumulate(sums, base, r)
    for i in range(d):
        deviation = load(tiles, (t * d + i) * LANES) - means[k, i]
        store(sums, i * LANES, deviation)
        weighted = r * deviation
        row = base + (i + 1) * (i + 2) // 2 * SLOT
        accumulate(sums, row, weighted)
        for j in range(i if diagonal else 0, i + 1):
            accumulate(sums, row + (j + 1) * SLOT, weighted * load(sums, j * LANES))


@inner
def _gather(tiles: Array, first: int, run: int, own: Array, chosen: Array, gathered: Array) -> int:
    """Copy the points of a run that have a share of `own`, a component's masses, into fewer tiles.

    Returns how many tiles, with their masses now in `own`; or -1 if it would not pay. The points
    that are left out weigh less in all than the rounding of the others' sum.
    """
    d, whole, counted = tiles.shape[1], fill(own, 0.0), fill(own, 0.0)
    for t in range(run):
        whole += load(own, t * LANES)
    rounding = 2.0**-24 if own.itemsize == 4 else 2.0**-53
    least = own.dtype.type(total(whole) * rounding / (run * LANES))
    for t in range(run):
        counted += if_greater(load(own, t * LANES), least, 1.0, 0.0)
    if total(counted) * (d + _COPY) > run * LANES * d:
        return -1
    count = 0
    for point in range(run * LANES):
        chosen[count] = point
        count += own[point] > least
    used = -(-count // LANES)
    for place in range(used * LANES):
        point = chosen[min(place, count - 1)]
        own[place] = own[point] if place < count else 0
        tile, lane = np.uint64(first + point // LANES), np.uint64(point % LANES)
        start = place // LANES * d * LANES + place % LANES
        for j in range(d):
            gathered[np.uint64(start + j * LANES)] = tiles[tile, j, lane]
    return used


@inner
def _aligned(size: int, like: Array) -> Array:
    """Uninitialised scratch space that starts on a cache line."""
    space = np.empty(size + SLOT, like.dtype)
    return space[(64 - np.int64(space.ctypes.data) % 64) % 64 // space.itemsize :]


@kernel
def sweep(
    tiles: Array,
    weights: Array,
    means: Array,
    whiteners: Array,
    shifts: Array,
    offsets: Array,
    diagonal: bool,
    moments: Array,
    masses: Array,
    nearest: Array,
) -> None:
    """The E-step: add to `moments` (K + 1, d + 1, d + 1), which `Statistics` describes.

    Unless they are empty, `masses` (tiles, K, LANES) receives weight times responsibility, and
    `nearest` each point's largest weighted log-density under a Gaussian.
    """
    count, d = means.shape
    rows = count + 1 if offsets[count] > -np.inf else count
    size = d * LANES + (d + 1) * (d + 2) // 2 * SLOT
    shares, sums = _aligned(_RUN * (rows + 1) * LANES, tiles), _aligned(size, tiles)
    for i in range(size):
        sums[i] = 0
    is_wide = d >= _WIDE and count > 1 and not diagonal
    own, chosen = _aligned(_RUN * LANES, tiles), np.empty(_RUN * LANES, np.intp)
    gathered = _aligned(_RUN * LANES * d if is_wide else 0, tiles)
    for first in range(0, len(tiles), _RUN):
        run = min(_RUN, len(tiles) - first)
        for t in range(first, first + run):
            start = (t - first) * (rows + 1) * LANES
            top = fill(tiles, -3e38)
            for k in range(count):
                density = _log_density(tiles, t, d, whiteners, shifts, k, diagonal) + offsets[k]
                store(shares, start + k * LANES, density)
                top = maximum(density, top)
            if len(nearest):
                store(nearest, t * LANES, top)
            store(shares, start + count * LANES, fill(tiles, offsets[count]))
            top = maximum(top, offsets[count])
            mass = maximum(_normalise(shares, start, rows, top), 1.0)
            weight = load(weights, t * LANES)
            moments[count, 1, 0] += total(weight * (top + log(mass)))
            if rows > count:
                moments[count, 0, 0] += total(load(shares, start + count * LANES) * weight / mass)
            store(shares, start + rows * LANES, weight / mass)
        for k in range(count):
            for t in range(first, first + run):
                start = (t - first) * (rows + 1) * LANES
                r = load(shares, start + k * LANES) * load(shares, start + rows * LANES)
                if len(masses):
                    store(masses, (t * count + k) * LANES, r)
                store(own, (t - first) * LANES, r)
            used = _gather(tiles, first, run, own, chosen, gathered) if is_wide else -1
            for t in range(used):
                _add_moments(gathered, t, d, means, k, load(own, t * LANES), diagonal, sums)
            for t in range(run if used < 0 else 0):
                _add_moments(tiles, first + t, d, means, k, load(own, t * LANES), diagonal, sums)
            slot = d * LANES
            for i in range(d + 1):
                for j in range(i + 1):
                    if not diagonal or j == 0 or j == i:
                        moments[k, i, j] += drain(sums, slot)
                    slot += SLOT


@kernel
def draw(masses: Array, rates: Array, seed: int, drawn: Array) -> int:
    """Sample points for each component k, `rates[k]` of them per unit of mass.

    Fills `drawn` with (component, point) pairs and returns how many there are. The gap between
    draws is never under the rate, so that a point of weight one is not drawn twice.
    """
    state, count = np.uint64(seed), 0
    for k in range(len(rates)):
        rate, left, started = rates[k], 0.0, False
        for t in range(len(masses)):
            mass = rate * total(load(masses, (t * len(rates) + k) * LANES))
            if started and mass < left:
                left -= mass
                continue
            for lane in range(LANES):
                left -= rate * masses[t, k, lane]
                while left < 0 and count < len(drawn):
                    state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                    u = ((state >> np.uint64(11)) + 0.5) / 2.0**53
                    if started:
                        drawn[count, 0], drawn[count, 1] = k, t * LANES + lane
                        count += 1
                    # The first gap has the distribution of what is left of a gap under way.
                    floor = min(rate, 1.0)
                    if started:
                        left += floor - (1 - floor) * math.log(u)
                    elif u < floor:
                        left += u
                    else:
                        left += floor - (1 - floor) * math.log((1 - u) / (1 - floor))
                    started = True
    return count


@inner
def _likeliest(shares: Array, start: int, count: int) -> tuple[Any, Any]:
    top, best = load(shares, start), fill(shares, 0.0)
    for k in range(1, count):
        share = load(shares, start + k * LANES)
        best = if_greater(share, top, k, best)
        top = maximum(share, top)
    return top, best


@kernel
def classify(
    tiles: Array,
    whiteners: Array,
    shifts: Array,
    offsets: Array,
    diagonal: bool,
    owners: Array,
    labels: Array,
    densities: Array,
    probabilities: Array,
) -> None:
    """Fill `labels` and, unless they are empty, log-`densities` and (n, C) `probabilities`.

    Component k belongs to class `owners[k]`, or is its own if that is empty. Noise is labelled C.
    """
    count, d = shifts.shape
    classes = probabilities.shape[1]
    shares = _aligned((count + classes + 2) * LANES, tiles)
    result, pooled = count * LANES, (count + 1) * LANES if len(owners) else 0
    for t in range(len(tiles)):
        first = t * LANES
        used = min(LANES, len(labels) - first)
        for k in range(count):
            density = _log_density(tiles, t, d, whiteners, shifts, k, diagonal) + offsets[k]
            store(shares, k * LANES, density)
        top, best = _likeliest(shares, 0, count)
        mass = fill(tiles, 1.0)
        if len(densities) or len(probabilities) or len(owners):
            mass = _normalise(shares, 0, count, top)
        if len(owners):
            for c in range(classes):
                store(shares, pooled + c * LANES, fill(tiles, 0.0))
            for k in range(count):
                at = pooled + owners[k] * LANES
                store(shares, at, load(shares, at) + load(shares, k * LANES))
            best = _likeliest(shares, pooled, classes)[1]
        store(shares, result, if_greater(offsets[count], top, classes, best))
        for lane in range(used):
            labels[np.uint64(first + lane)] = shares[np.uint64(result + lane)]
        if len(densities):
            peak = maximum(top, offsets[count])
            store(shares, result, peak + log(mass * exp(top - peak) + exp(offsets[count] - peak)))
            for lane in range(used):
                densities[np.uint64(first + lane)] = shares[np.uint64(result + lane)]
        if len(probabilities):
            store(shares, result, 1.0 / mass)
            for lane in range(used):
                factor = shares[np.uint64(result + lane)]
                for c in range(classes):
                    share = shares[np.uint64(pooled + c * LANES + lane)]
                    probabilities[np.uint64(first + lane), c] = share * factor


@kernel
def posteriors(
    planes: Array,
    whiteners: Array,
    shifts: Array,
    offsets: Array,
    diagonal: bool,
    owners: Array,
    result: Array,
) -> None:
    """Fill `result` (C, n) with the class posteriors of `planes` (d, n); n is whole tiles."""
    count, d = shifts.shape
    classes, n = result.shape
    tile, shares = _aligned(d * LANES, planes), _aligned(count * LANES, planes)
    for at in range(0, n, LANES):
        for j in range(d):
            store(tile, j * LANES, load(planes, j * n + at))
        top = fill(planes, -3e38)
        for k in range(count):
            density = _log_density(tile, 0, d, whiteners, shifts, k, diagonal) + offsets[k]
            store(shares, k * LANES, density)
            top = maximum(density, top)
        factor = 1.0 / maximum(_normalise(shares, 0, count, top), 1.0)
        for c in range(classes):
            store(result, c * n + at, fill(planes, 0.0))
        for k in range(count):
            to = owners[k] * n + at
            store(result, to, load(result, to) + load(shares, k * LANES) * factor)
