"""A fitted mixture in the data's own units, and what it says of new rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.mixture import kernels
from ebem_dist.mixture.block import Frame, pack
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.threads import spread

MISSING = -1
"""The label of a row with a value that is not finite."""


class Prediction(NamedTuple):
    labels: Array
    """The likeliest of the C classes; C for noise, or MISSING."""
    log_densities: Array
    probabilities: Array
    """(n, C), given that the row is not noise."""


@dataclass(frozen=True, eq=False)
class Predictor:
    mixture: Mixture
    columns: Array
    """The columns that densities are over; the others are redundant or were not selected."""
    owners: Array | None = None
    """Each component's class. Without it, each component is a class of its own."""

    @classmethod
    def of(cls, mixture: Mixture) -> "Predictor":
        return cls(mixture, np.arange(mixture.dimension))

    @property
    def classes(self) -> int:
        return len(self.mixture) if self.owners is None else int(self.owners.max()) + 1

    @cached_property
    def reduced(self) -> Mixture:
        """The mixture in `columns` alone, as it may have been given."""
        whole = self.mixture.dimension > len(self.columns)
        return self.mixture.marginal(self.columns) if whole else self.mixture

    @cached_property
    def standard(self) -> tuple[Frame, tuple[Array, Array, Array, bool]]:
        """A frame near the data, so that nothing cancels, and the kernel's arguments in it."""
        reduced = self.reduced
        heaviest = reduced.weights.argmax()
        centre = reduced.means[heaviest]
        scale = np.sqrt(np.einsum("kii->ki", reduced.covariances).max(axis=0))
        scale += np.ptp(reduced.means, axis=0)
        whiteners, _, offsets, _, _ = reduced.factors
        shifts = np.einsum("kij,kj->ki", whiteners, centre - reduced.means)
        diagonal = not np.tril(whiteners, -1).any()
        return Frame(self.columns, centre, scale), (whiteners * scale, shifts, offsets, diagonal)

    def predict(
        self, rows: Array, *, densities: bool = False, probabilities: bool = False, threads: int = 1
    ) -> Prediction:
        """Evaluate (n, d) rows in float64. What was not asked for comes back empty."""
        frame, arguments = self.standard
        owners = np.empty(0, np.intp) if self.owners is None else self.owners.astype(np.intp)
        result = Prediction(
            np.empty(len(rows), np.intp),
            np.empty(len(rows) * densities),
            np.empty((len(rows) * probabilities, self.classes)),
        )

        def fill(start: int) -> None:
            labels, *others = (array[start : start + step] for array in result)
            tiles, weights = pack(rows[start : start + step], None, frame, np.float64)
            kernels.classify(tiles, *arguments, owners, labels, *others)
            if not (usable := weights[: len(labels)]).all():
                labels[usable == 0] = MISSING
                for array in others:
                    array[usable[: len(array)] == 0] = np.nan

        step = max(1024, 98304 // rows.shape[1] // 64 * 64)
        spread(fill, range(0, len(rows), step), threads)
        return result

    def log_densities(self, rows: Array) -> Array:
        return self.predict(rows, densities=True).log_densities
