"""The one interface through which fitting sees data, and its form for an array in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.mixture import block
from ebem_dist.mixture.block import Block, Frame, Inspection, Query
from ebem_dist.mixture.devices import offload
from ebem_dist.mixture.family import Family, Statistics
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.threads import spread

Result = TypeVar("Result")


class Data(ABC):
    """Weighted points in standard coordinates, cut into blocks that depend on them alone."""

    def __init__(self, total: float) -> None:
        self.total = total
        self.passes = 0
        self._inspected: tuple[Mixture, Statistics] | None = None

    @abstractmethod
    def reduce(
        self,
        function: Callable[..., Result],
        merge: Callable[[Sequence[Result]], Result],
        query: Query,
        *arguments: Any,
    ) -> Result:
        """Merge `function(block, index, query, *arguments)` over blocks of the query's dtype."""

    def expect(self, mixture: Mixture, family: Family) -> Statistics:
        if self._inspected is not None and self._inspected[0] is mixture:
            return self._inspected[1]
        self.passes += 1
        return self.reduce(block.expect, block.add, Query.of(mixture, family))

    def inspect(self, mixture: Mixture, family: Family, rates: Array, seed: int) -> Inspection:
        """Also draw `rates[k]` rows per unit of component k's mass, and find the worst rows."""
        self.passes += 1
        query = Query.of(mixture, family)
        found = self.reduce(block.inspect, block.merge_inspections, query, rates, seed)
        self._inspected = mixture, found.statistics
        return found


def spans(rows: Array) -> list[slice]:
    """Blocks small enough to share among threads, and large enough to be worth a call."""
    least = max(1024, 32768 // rows.shape[1]) if rows.shape[1] > 2 else 16384
    count = max(1, min(len(rows) // least, max(8, len(rows) >> 17)))
    size = -(-len(rows) // (count * 64)) * 64 or 1
    return [slice(start, start + size) for start in range(0, max(len(rows), 1), size)]


class MemoryData(Data):
    def __init__(
        self,
        rows: Array,
        weights: Array | None = None,
        frame: Frame | None = None,
        threads: int = 1,
        device: str = "cpu",
    ) -> None:
        """A value that is not finite is missing."""
        super().__init__(len(rows) if weights is None else float(weights.sum()))
        self.rows, self.weights, self.threads = rows, weights, threads
        self.frame, self.device = frame or Frame.identity(rows.shape[1]), device
        self._blocks: dict[Any, list[Block]] = {}

    def reduce(
        self,
        function: Callable[..., Result],
        merge: Callable[[Sequence[Result]], Result],
        query: Query,
        *arguments: Any,
    ) -> Result:
        blocks = self._packed(query.means.dtype)
        done, blocks = offload(self.device, len(self.rows), blocks, 0, function, query, *arguments)
        if len(blocks) == 1 and not done:
            return function(blocks[0], 0, query, *arguments)
        # Waking a thread costs about as much as a million multiplications.
        threads = self.threads if len(self.rows) * query.whiteners.size > 3e6 else 1
        indices = range(len(blocks))
        done += spread(lambda i: function(blocks[i], i, query, *arguments), indices, threads)
        return merge(done)

    def _packed(self, dtype: np.dtype[Any]) -> list[Block]:
        def pack(span: slice) -> Block:
            weights = None if self.weights is None else self.weights[span]
            return block.pack(self.rows[span], weights, self.frame, dtype)

        if dtype not in self._blocks:
            self._blocks[dtype] = spread(pack, spans(self.rows), self.threads)
        return self._blocks[dtype]
