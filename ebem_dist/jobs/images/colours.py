"""A collection of integer images as its distinct colours with their counts, kept on Dask."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.engine.shards import Loaded, Shards, Unreadable, batched
from ebem_dist.engine.tasks import FAN_IN, Engine, merged, task
from ebem_dist.errors import InputError
from ebem_dist.imaging.colours import Histogram, histogram, merge_histograms
from ebem_dist.imaging.features import Features
from ebem_dist.jobs.bulk import Unopened
from ebem_dist.jobs.fitting import Checkpoint
from ebem_dist.jobs.images.patches import Patch

_BLOCK = 1 << 19
_AT_ONCE = 4
"""Histograms that one task merges. Each may be tens of megabytes, so more would leave workers idle."""


class _Counted(NamedTuple):
    histogram: Histogram
    causes: dict[str, InputError]


def _count(patches: Sequence[Patch | Unopened], bits: int) -> _Counted:
    causes: dict[str, InputError] = {}

    def rows() -> Iterator[Array]:
        opened = (one.opened() if isinstance(one, Unopened) else [one] for one in patches)
        for patch in chain.from_iterable(opened):
            try:
                # An image of one window enters only once it is known to be whole and unchanged.
                yield from list(patch.values()) if len(patch.windows) == 1 else patch.values()
            except InputError as error:
                causes[patch.name] = error

    return _Counted(histogram(rows(), bits), causes)


def _merge(parts: Sequence[_Counted]) -> _Counted:
    causes = {name: cause for part in parts for name, cause in part.causes.items()}
    return _Counted(merge_histograms([part.histogram for part in parts]), causes)


def _report(counted: _Counted) -> tuple[int, dict[str, InputError]]:
    return len(counted.histogram.keys), counted.causes


def _block(counted: _Counted, start: int, features: Features) -> list[Loaded]:
    part = Histogram(*(side[start : start + _BLOCK] for side in counted.histogram))
    colours = part.colours(len(features.chosen), features.dtype)
    return [Loaded(features.convert(colours), part.counts.astype(np.float64))]


def count_colours(
    engine: Engine, patches: Sequence[Patch | Unopened], features: Features, memo: Checkpoint | None
) -> Shards:
    """The colours in blocks. An image that cannot be read gives none, and fails again later.

    Counts are exact, so how the images are shared among tasks changes nothing.
    """
    share = sum(patch.size for patch in patches) / (4 * engine.slots)
    batches = batched(patches, min(max(share, 1 << 22), 1 << 27), 2048)
    leaves = [task("count-colours", _count, batch, features.key_bits) for batch in batches]
    parts = engine.keep(merged("colours", leaves, _merge, FAN_IN, _AT_ONCE))
    [whole] = engine.keep(merged("colours", parts, _merge, 1, _AT_ONCE))
    reports = [task("report", _report, part) for part in (*parts, whole)]
    size, causes = engine.gather(reports, advance=True)[-1]
    failed = [p for p in patches if isinstance(p, Patch) and p.name in causes]
    if failed and (not size or any(len(p.source.windows()) > 1 for p in failed)):
        raise Unreadable({p.name: causes[p.name] for p in failed})
    starts = range(0, size, _BLOCK)
    blocks = engine.keep([task("cut-colours", _block, whole, start, features) for start in starts])
    sizes = [min(_BLOCK, size - start) for start in starts]
    return Shards(engine, blocks, sizes, len(features.names), memo)
