"""Whether an input is unlike those that a model knows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

MOST_UNEXPLAINED = 0.1
"""A share of badly explained pixels or rows that is drift whatever the other inputs look like."""
_FEWEST = 3
"""Inputs that it takes to say what shares of the labels are usual."""
_LEAST_MARGINS = (0.1, 0.25)
"""For the badly explained share, and for a label's: about 1% and 6% above a share of nothing."""
_SPREADS = 3.0


def angles(counts: Sequence[int], unexplained: int) -> list[float]:
    """The badly explained share, then each label's, as arcsin √share.

    On this scale a share varies about as much near 0 as near a half.
    """
    valid = max(sum(counts[1:]), 1)
    return [math.asin(math.sqrt(min(count / valid, 1))) for count in (unexplained, *counts[1:])]


@dataclass(frozen=True)
class Baseline:
    """How the `angles` of known inputs vary. Each list is indexed as they are."""

    inputs: int = 0
    sums: list[float] = field(default_factory=list)
    squares: list[float] = field(default_factory=list)
    highest: list[float] = field(default_factory=list)
    noise: int = 0
    """The label of the noise, if there is one."""
    unnamed: list[int] = field(default_factory=list)
    """Labels that a refit found beside the named classes. They are flagged until they are named."""

    def including(self, rows: Iterable[Sequence[float]]) -> "Baseline":
        rows = list(rows)
        columns = list(zip_longest(*rows, fillvalue=0.0))
        size = max(len(columns), len(self.sums))
        columns += [(0.0,)] * (size - len(columns))
        sums, squares, highest = (
            [*old, *[0.0] * (size - len(old))] for old in (self.sums, self.squares, self.highest)
        )
        return replace(
            self,
            inputs=self.inputs + len(rows),
            sums=[old + sum(own) for old, own in zip(sums, columns, strict=True)],
            squares=[
                old + math.hypot(*own) ** 2 for old, own in zip(squares, columns, strict=True)
            ],
            highest=[max(old, *own) for old, own in zip(highest, columns, strict=True)],
        )

    def drift(self, counts: Sequence[int], unexplained: int) -> str | None:
        """How an input with these counts by label is unusual, or None if it is not."""
        valid = max(sum(counts[1:]), 1)
        if unexplained > MOST_UNEXPLAINED * valid:
            return f"the model explains {unexplained / valid:.0%} of it badly"
        for number in self.unnamed:
            if number < len(counts) and counts[number] > 0.01 * valid:
                return f"{counts[number] / valid:.0%} of it has label {number}, of no named class"
        for index, angle in enumerate(angles(counts, unexplained)[: len(self.sums)]):
            judged = self.inputs >= _FEWEST or index in (0, self.noise)
            if judged and angle > self.highest[index] + self._margin(index) + 2 / math.sqrt(valid):
                now, usual = (f"{math.sin(a) ** 2:.0%}" for a in (angle, self.highest[index]))
                what = f"has label {index}" if index else "is badly explained"
                return f"{now} of it {what}, against at most {usual} of the inputs before"
        return None

    def _margin(self, index: int) -> float:
        """Wider where known inputs differ among themselves, and where they are few."""
        mean = self.sums[index] / self.inputs
        spread = math.sqrt(max(self.squares[index] / self.inputs - mean**2, 0))
        return max(
            _LEAST_MARGINS[index not in (0, self.noise)], _SPREADS * spread * (1 + 3 / self.inputs)
        )
