"""Scores from a confusion matrix, which adds up over windows and inputs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy

from ebem_dist.arrays import Array

Pairs: TypeAlias = Counter[tuple[str, int]]
"""Pixels or rows by their true class and their label."""
_DENSE = 1 << 20


def count_pairs(codes: Array, labels: Array) -> dict[tuple[int, int], int]:
    """How often each pair of a whole number and a label occurs."""
    width = int(labels.max(initial=0)) + 1
    keys = codes.ravel().astype(np.int64) * width + labels.ravel()
    least = int(keys.min(initial=0))
    if keys.max(initial=0) - least < _DENSE:
        counts = np.bincount(keys - least)
        found, counts = np.flatnonzero(counts) + least, counts[counts > 0]
    else:
        found, counts = np.unique(keys, return_counts=True)
    return {divmod(key, width): n for key, n in zip(found.tolist(), counts.tolist(), strict=True)}


def added(parts: Iterable[Mapping[tuple[str, int], int]]) -> Pairs:
    total: Pairs = Counter()
    for part in parts:
        total.update(part)
    return total


class Scores(NamedTuple):
    """Means are over the classes that the truth has."""

    accuracy: float
    kappa: float
    mean_iou: float
    mean_dice: float
    f_measure: float
    """Each true class's best F1 with any label, weighted by the class's size, as in FlowCAP."""
    ari: float


@dataclass(frozen=True, eq=False)
class Confusion:
    classes: list[str]
    labels: list[int]
    counts: Array
    """(classes, labels)"""

    @classmethod
    def of(cls, pairs: Pairs) -> "Confusion":
        # Numbers are padded, so that 2 comes before 10.
        classes = sorted(
            {true for true, _ in pairs}, key=lambda c: c.zfill(20) if c.isdecimal() else c
        )
        labels = sorted({label for _, label in pairs})
        counts = [[pairs[true, label] for label in labels] for true in classes]
        return cls(classes, labels, np.array(counts, np.int64))

    def matching(self, known: Mapping[str, int]) -> dict[str, int]:
        """Each class's label: the known one, or else one to one so that most pixels agree."""
        rows = [row for row, true in enumerate(self.classes) if true not in known]
        columns = [at for at, label in enumerate(self.labels) if label not in known.values()]
        best = scipy.optimize.linear_sum_assignment(self.counts[np.ix_(rows, columns)], True)
        found = {self.classes[rows[a]]: self.labels[columns[b]] for a, b in zip(*best, strict=True)}
        return {**known, **found}

    def by_class(self, matching: Mapping[str, int]) -> dict[str, Array]:
        """Each class's counts and scores. One with no label is never found."""
        matched = np.equal.outer([matching.get(true, -1) for true in self.classes], self.labels)
        true, found = self.counts.sum(axis=1), matched @ self.counts.sum(axis=0)
        right = (self.counts * matched).sum(axis=1)
        return {
            "true": true,
            "found": found,
            "right": right,
            "precision": right / np.maximum(found, 1),
            "recall": right / true,
            "iou": right / (true + found - right),
            "dice": 2 * right / (true + found),
        }

    def scores(self, matching: Mapping[str, int]) -> Scores:
        own, total = self.by_class(matching), self.counts.sum()
        shares = own["true"] / total
        accuracy, chance = own["right"].sum() / total, shares @ (own["found"] / total)
        f1 = 2 * self.counts / np.add.outer(own["true"], self.counts.sum(axis=0))
        return Scores(
            float(accuracy),
            float((accuracy - chance) / (1 - chance)) if chance < 1 else np.nan,
            float(own["iou"].mean()),
            float(own["dice"].mean()),
            float(shares @ f1.max(axis=1)),
            self._adjusted_rand_index(),
        )

    def _adjusted_rand_index(self) -> float:
        """In Python's integers: a slide has more pairs of pixels than 64 bits can square."""

        def pairs(counts: Array) -> int:
            return sum(n * (n - 1) // 2 for n in counts.ravel().tolist())

        both, every = pairs(self.counts), pairs(self.counts.sum(keepdims=True))
        true, found = pairs(self.counts.sum(axis=1)), pairs(self.counts.sum(axis=0))
        spread = every * (true + found) - 2 * true * found
        return 2 * (every * both - true * found) / spread if spread else 1.0
