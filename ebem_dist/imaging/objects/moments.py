"""What is summed over each piece, in a form in which the pieces of an object add up."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from ebem_dist.accelerate import kernel
from ebem_dist.arrays import Array, Window
from ebem_dist.imaging.objects.pieces import Pieces

_FAR = 1 << 40
"""Beyond any coordinate: the box of a piece that lies wholly in the overlap is (_FAR, -_FAR)."""


@dataclass(frozen=True, eq=False)
class Moments:
    """Of n pieces or objects, in pixel coordinates of the whole image, which has d axes."""

    label: Array
    """(n,)"""
    pixels: Array
    """(n,)"""
    low: Array
    """(n, d) where the bounding box begins."""
    high: Array
    """(n, d) one past its end."""
    centroid: Array
    """(n, d)"""
    scatter: Array
    """(n, d, d) the sum of the outer products of the pixels' offsets from the centroid."""
    contacts: Array
    """(n, 2) pairs of its pixels that touch by a side, and by a corner. Counted in 2-D only."""
    totals: Array
    """(n, channels) the sum of each channel's values."""
    missing: Array
    """(n, channels) how many of those values were missing."""

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, index: Array) -> "Moments":
        return Moments(*(getattr(self, item.name)[index] for item in fields(self)))

    @classmethod
    def concatenate(cls, parts: Sequence["Moments"]) -> "Moments":
        names = (item.name for item in fields(cls))
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    @classmethod
    def of(cls, pieces: Pieces, labels: Array, values: Array, window: Window) -> "Moments":
        """Sums over the window without its overlap. `labels` has the overlap, and `values`
        (*window, channels) has not."""
        own = tuple(side.stop - side.start for side in window)
        n, d, runs = pieces.count, len(own), (pieces.starts, pieces.owners)
        totals, missing = np.zeros((n, values.shape[-1])), np.zeros((n, values.shape[-1]), np.int64)
        lines = np.ascontiguousarray(values).reshape(int(np.prod(own[:-1])), *values.shape[-2:])
        anchors, pixels, low, high, first, second = _sum_runs(
            *runs, n, pieces.classes.shape, own, lines, totals, missing
        )
        contacts = np.zeros((n, 2), np.int64)
        if d == 2:
            _count_contacts(*runs, pieces.classes, own[0], own[1], contacts)
        origin = np.array([side.start for side in window])
        offset = first / np.maximum(pixels, 1)[:, None]
        return cls(
            labels[tuple(anchors.T)],
            pixels,
            low + origin,
            high + origin,
            anchors + origin + offset,
            second - first[:, :, None] * offset[:, None, :],
            contacts,
            totals,
            missing,
        )

    def merged(self, objects: Array) -> "Moments":
        """One row for each object, where `objects` gives each piece's, numbered from 0."""
        order = np.argsort(objects, kind="stable")
        own, firsts = self[order], np.flatnonzero(np.diff(objects[order], prepend=-1))

        def total(values: Array) -> Array:
            return np.add.reduceat(values, firsts)

        pixels, weights = total(own.pixels), own.pixels[:, None]
        centroid = total(weights * own.centroid) / pixels[:, None]
        offset = own.centroid - centroid[objects[order]]
        return Moments(
            own.label[firsts],
            pixels,
            np.minimum.reduceat(own.low, firsts),
            np.maximum.reduceat(own.high, firsts),
            centroid,
            total(own.scatter + (weights * offset)[:, :, None] * offset[:, None, :]),
            total(own.contacts),
            total(own.totals),
            total(own.missing),
        )


@kernel
def _sum_runs(
    starts: Array,
    owners: Array,
    count: int,
    shape: tuple[int, ...],
    own: tuple[int, ...],
    lines: Array,
    totals: Array,
    missing: Array,
) -> tuple[Array, Array, Array, Array, Array, Array]:
    """Each piece's first pixel, size, box, and first and second moments about that first pixel.

    `shape` is the window's with its overlap, and `own` without. The channels of `lines`
    (lines, x, channels) are added to `totals` and `missing`.
    """
    d, width = len(shape), shape[-1]
    anchors, pixels = np.empty((count, d), np.int64), np.zeros(count, np.int64)
    low, high = np.full((count, d), _FAR), np.full((count, d), -_FAR)
    first, second = np.zeros((count, d)), np.zeros((count, d, d))
    at, middle, run, seen = np.zeros(d, np.int64), np.zeros(d), 0, 0
    for line in range(starts[-1] // width):
        z, y = divmod(line, shape[-2])
        at[0] = z
        at[d - 2] = y
        inside = y < own[-2] and at[0] < own[0]
        while starts[run] < (line + 1) * width:
            piece, x = owners[run], starts[run] - line * width
            run += 1
            at[d - 1], stop = x, min(starts[run] - line * width, own[-1])
            if piece == seen:
                for a in range(d):
                    anchors[piece, a] = at[a]
                seen += 1
            if piece < 0 or not inside or stop == x:
                continue
            n = stop - x
            pixels[piece] += n
            for a in range(d):
                along = n if a == d - 1 else 1
                low[piece, a] = min(low[piece, a], at[a])
                high[piece, a] = max(high[piece, a], at[a] + along)
                middle[a] = at[a] - anchors[piece, a] + (along - 1) / 2
                first[piece, a] += n * middle[a]
            for a in range(d):
                for b in range(d):
                    second[piece, a, b] += n * middle[a] * middle[b]
            second[piece, d - 1, d - 1] += n * (n * n - 1.0) / 12  # The run about its own middle.
            for channel in range(lines.shape[2]):
                # Adding to a 0 of their own type keeps whole numbers whole, which is faster.
                total, absent = lines.dtype.type(0) + 0, 0
                for value in lines[z * own[-2] + y, x:stop, channel]:
                    if np.isfinite(value):
                        total += value
                    else:
                        absent += 1
                totals[piece, channel] += total
                missing[piece, channel] += absent
    return anchors, pixels, low, high, first, second


@kernel
def _count_contacts(
    starts: Array, owners: Array, classes: Array, height: int, width: int, contacts: Array
) -> None:
    """Fill `Moments.contacts`. A pair counts in the window that has the top left of its box."""
    wide, run = classes.shape[1], 0
    for y in range(height):
        below = classes[min(y + 1, len(classes) - 1)]
        while starts[run] < (y + 1) * wide:
            piece, x, stop = owners[run], starts[run] - y * wide, starts[run + 1] - y * wide
            run += 1
            if piece < 0:
                continue
            sides, corners = stop - x - 1, 0
            if y + 1 < len(classes):
                value, same = classes[y, x], 0
                for other in below[x:stop]:
                    same += other == value
                first, last = below[x] == value, below[stop - 1] == value
                sides += same - (last and stop > width)
                # Under the run, each equal pixel touches two of its corners, or at an end one.
                corners = 2 * same - first - last
                corners += x > 0 and below[x - 1] == value
                corners += stop < wide and below[stop] == value
            contacts[piece, 0] += sides
            contacts[piece, 1] += corners
