"""Whether an input is unlike those that a model knows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

MOST_UNEXPLAINED = 0.1
"""A share of badly explained pixels or rows that is drift whatever the other inputs look like."""
_FEWEST = 3
"""Inputs that it takes to judge them as a group."""
_LEAST_MARGINS = (0.1, 0.2)
"""For the badly explained share, and for a label's: about 1% and 4% above a share of nothing."""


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

    @classmethod
    def of(cls, rows: Sequence[Sequence[float]]) -> "Baseline":
        """From the `angles` of some inputs."""
        columns = list(zip_longest(*rows, fillvalue=0.0))
        squares = [math.hypot(*own) ** 2 for own in columns]
        return cls(len(rows), list(map(math.fsum, columns)), squares, list(map(max, columns)))

    def __add__(self, other: "Baseline") -> "Baseline":
        def paired(name: str) -> Iterable[tuple[float, float]]:
            return zip_longest(getattr(self, name), getattr(other, name), fillvalue=0.0)

        sums, squares = ([a + b for a, b in paired(name)] for name in ("sums", "squares"))
        highest = [max(pair) for pair in paired("highest")]
        return replace(
            self, inputs=self.inputs + other.inputs, sums=sums, squares=squares, highest=highest
        )

    def first(self, shares: int) -> "Baseline":
        """With only so many of the shares. The first does not depend on the labels."""
        kept = {name: getattr(self, name)[:shares] for name in ("sums", "squares", "highest")}
        return replace(self, inputs=self.inputs if shares else 0, **kept)

    def drift(self, counts: Sequence[int], unexplained: int) -> str | None:
        """How an input with these counts by label is unusual, or None if it is not."""
        valid = max(sum(counts[1:]), 1)
        if unexplained > MOST_UNEXPLAINED * valid:
            return f"the model explains {unexplained / valid:.0%} of it badly"
        for number in self.unnamed:
            if number < len(counts) and counts[number] > 0.01 * valid:
                return f"{counts[number] / valid:.0%} of it has label {number}, of no named class"
        for index, angle in enumerate(angles(counts, unexplained)[: len(self.sums)]):
            if angle > self._limit(index) + 2 / math.sqrt(valid):
                now, usual = (f"{math.sin(a) ** 2:.0%}" for a in (angle, self.highest[index]))
                what = f"has label {index}" if index else "is badly explained"
                return f"{now} of it {what}, against at most {usual} of the inputs before"
        return None

    def shift(self, new: "Baseline") -> str | None:
        """How some new inputs differ from the known ones as a group, or None.

        A change of exposure can leave each image of a varied collection plausible by itself.
        """
        zeros = [0.0] * len(self.sums)
        new += Baseline(0, zeros, zeros)  # So that it has every label.
        if min(new.inputs, self.inputs) < _FEWEST:
            return None
        for index in range(1, len(self.sums)):
            (before, spread), (now, own) = self._moments(index), new._moments(index)
            error = math.sqrt(spread**2 / self.inputs + max(spread, own) ** 2 / new.inputs)
            if abs(now - before) > max(
                _LEAST_MARGINS[1], _spreads(min(new.inputs, self.inputs)) * error
            ):
                return (
                    f"together with the run's other inputs it has about {math.sin(now) ** 2:.0%} "
                    f"of label {index}, against {math.sin(before) ** 2:.0%} before"
                )
        return None

    def _limit(self, index: int) -> float:
        """Clearly above every known input, and the further the more that those differ."""
        mean, spread = self._moments(index)
        margin = _LEAST_MARGINS[0]
        if index not in (0, self.noise):
            margin = _LEAST_MARGINS[1] * (1 + 1.5 / self.inputs)
        return max(self.highest[index] + margin, mean + _spreads(self.inputs) * spread)

    def _moments(self, index: int) -> tuple[float, float]:
        mean = self.sums[index] / self.inputs
        return mean, math.sqrt(max(self.squares[index] / self.inputs - mean**2, 0))


def _spreads(inputs: int) -> float:
    """Four standard deviations; more where those are measured on few inputs, as in Student's t."""
    return 4 * (1 + 4 / inputs)
