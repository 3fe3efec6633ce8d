"""The connected pieces in one window, found as runs: stretches of one value along a line."""

from dataclasses import dataclass, replace

import numpy as np

from ebem_dist.accelerate import inner, kernel
from ebem_dist.arrays import Array, Window


def with_overlap(window: Window, shape: tuple[int, ...]) -> Window:
    """The window and the first plane of the next one along each axis.

    Any two pixels that touch then lie together in some window, even across a corner.
    """
    return tuple(slice(s.start, min(s.stop + 1, n)) for s, n in zip(window, shape, strict=True))


@dataclass(frozen=True, eq=False)
class Pieces:
    """Numbered from 0 in the order of their first pixels."""

    classes: Array
    """The window with its overlap. Pixels that touch and are equal, but not 0, are connected."""
    starts: Array
    """(runs + 1,) where each run begins in the flattened window; then the window's size."""
    owners: Array
    """(runs,) each run's piece, or -1 for a run of zeros."""
    count: int

    @classmethod
    def of(cls, classes: Array) -> "Pieces":
        classes = np.ascontiguousarray(classes)
        starts, line_starts = _find_runs(classes.reshape(-1, classes.shape[-1]))
        owners, count = _connect(classes.ravel(), starts, line_starts, *classes.shape[-2:])
        return cls(classes, starts, owners, count)

    def on_plane(self, axis: int, index: int) -> Array:
        """The piece at a few pixels of a plane: at least one in each patch of the plane.

        The choice depends on the plane alone, so two windows that share it choose the same pixels.
        """
        plane = self.classes.take([index], axis)
        chosen = plane != 0
        for along in range(plane.ndim):
            values, marks = np.moveaxis(plane, along, 0), np.moveaxis(chosen, along, 0)
            marks[1:] &= values[1:] != values[:-1]
        places = np.argwhere(chosen)
        places[:, axis] = index
        flat = np.ravel_multi_index(tuple(places.T), self.classes.shape)
        return np.asarray(self.owners[np.searchsorted(self.starts, flat, "right") - 1])

    def sizes(self) -> Array:
        """Each piece's pixels, with those in the overlap."""
        return np.bincount(self.owners + 1, np.diff(self.starts), self.count + 1)[1:]

    def only(self, chosen: Array) -> "Pieces":
        """These pieces, given in order, as if there were no others."""
        numbers = np.full(self.count + 1, -1)  # The last entry serves the owner -1.
        numbers[chosen] = np.arange(len(chosen))
        return replace(self, owners=numbers[self.owners], count=len(chosen))

    def painted(self, numbers: Array) -> Array:
        """The window with each piece in its entry of `numbers`, and 0 elsewhere."""
        by_run = np.append(numbers, numbers.dtype.type(0))[self.owners]
        return np.repeat(by_run, np.diff(self.starts)).reshape(self.classes.shape)


@kernel
def _find_runs(lines: Array) -> tuple[Array, Array]:
    """`Pieces.starts`, and the first run of each line followed by the number of runs."""
    height, width = lines.shape
    starts, line_starts = np.empty(lines.size + 1, np.int64), np.empty(height + 1, np.int64)
    runs = 0
    for y in range(height):
        line = lines[y]
        line_starts[y], starts[runs] = runs, y * width
        runs += 1
        for x in range(1, width):
            # Always writing, and only sometimes moving on, spares a branch that noise would defeat.
            starts[runs] = y * width + x
            runs += line[x] != line[x - 1]
    line_starts[height], starts[runs] = runs, lines.size
    return starts[: runs + 1], line_starts


@inner
def _root(parents: Array, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@kernel
def _unite_lines(
    flat: Array,
    starts: Array,
    line_starts: Array,
    parents: Array,
    line: int,
    earlier: int,
    width: int,
) -> None:
    """Unite each run of a line with the equal runs that it touches in an earlier line."""
    shift, first, end = (line - earlier) * width, line_starts[earlier], line_starts[earlier + 1]
    for run in range(line_starts[line], line_starts[line + 1]):
        value = flat[starts[run]]
        if value == 0:
            continue
        while starts[first + 1] + shift < starts[run]:
            first += 1
        other = first
        while other < end and starts[other] + shift <= starts[run + 1]:
            if flat[starts[other]] == value:
                a, b = _root(parents, run), _root(parents, other)
                parents[max(a, b)] = min(a, b)
            other += 1


@kernel
def _connect(
    flat: Array, starts: Array, line_starts: Array, height: int, width: int
) -> tuple[Array, int]:
    """Union-find over the runs. Gives `Pieces.owners` and `Pieces.count`."""
    parents = np.arange(len(starts) - 1)
    for line in range(len(line_starts) - 1):
        z, y = divmod(line, height)
        if y:
            _unite_lines(flat, starts, line_starts, parents, line, line - 1, width)
        if z:
            for below in range(max(y - 1, 0), min(y + 2, height)):
                earlier = (z - 1) * height + below
                _unite_lines(flat, starts, line_starts, parents, line, earlier, width)
    # A parent comes before its children, so one sweep can put piece numbers in their place.
    count = 0
    for run in range(len(parents)):
        if flat[starts[run]] == 0:
            parents[run] = -1
        elif parents[run] == run:
            parents[run] = count
            count += 1
        else:
            parents[run] = parents[parents[run]]
    return parents, count
