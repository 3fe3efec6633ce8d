"""A fitted mixture in the data's own units, and what it says of new rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.mixture import devices
from ebem_dist.mixture.block import Frame, pack
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.missing import PartialRows, marginals
from ebem_dist.mixture.preparation import Preparation
from ebem_dist.mixture.projection import Projection
from ebem_dist.mixture.threads import spread

MISSING = -1
"""The label of a row that has none of the values that the model uses."""


class Prediction(NamedTuple):
    labels: Array
    """The likeliest of the C classes; C for noise, or MISSING."""
    log_densities: Array
    probabilities: Array
    """(n, C), given that the row is not noise."""


@dataclass(frozen=True, eq=False)
class Predictor:
    mixture: Mixture
    """In all the columns, after the `preparation`."""
    columns: Array
    """The columns that densities are over; the others are redundant or were not selected."""
    owners: Array | None = None
    """Each component's class. Without it, each component is a class of its own."""
    preparation: Preparation = field(default_factory=Preparation)
    projection: Projection | None = None
    """Of the `columns`, where they are many."""

    @classmethod
    def of(cls, mixture: Mixture) -> "Predictor":
        return cls(mixture, np.arange(mixture.dimension))

    @property
    def classes(self) -> int:
        return len(self.mixture) if self.owners is None else int(self.owners.max()) + 1

    @cached_property
    def reduced(self) -> Mixture:
        """The mixture in the `coordinates`. It may have been given in `columns` alone."""
        whole = self.mixture.dimension > len(self.columns)
        chosen = self.mixture.marginal(self.columns) if whole else self.mixture
        return chosen if self.projection is None else self.projection.project(chosen)

    @property
    def is_plain(self) -> bool:
        """Whether the `coordinates` of a whole row are just its values in `columns`."""
        return self.projection is None and not self.preparation.changes_values

    @cached_property
    def plain(self) -> "Predictor":
        """The same model, for rows that are `coordinates` already."""
        return replace(Predictor.of(self.reduced), owners=self.owners)

    def prepare(self, rows: Array) -> Array:
        """Raw (n, d) rows in the units of `mixture`, with NaN for fill values."""
        return self.preparation.apply(rows)

    def original(self, values: Array) -> Array:
        """(..., d) values in the units of `mixture`, such as its means, in the raw units."""
        return self.preparation.invert(values)

    def complete(self, rows: Array) -> Array:
        """As `prepare`, for pictures: a missing value is the mean of the likeliest component."""
        values = self.prepare(rows).astype(np.float64)
        partial = np.flatnonzero(~np.isfinite(values).all(axis=1))
        labels = replace(self, owners=None).predict(rows[partial]).labels
        means = self.mixture.means[labels.clip(0, len(self.mixture) - 1)]
        values[partial] = np.where(np.isfinite(values[partial]), values[partial], means)
        return values

    def coordinates(self, rows: Array) -> Array:
        """Raw rows in the space of `reduced`.

        A missing value is filled in by the row's likeliest component. A row with none is all NaN.
        """
        values = self._unfilled(rows)[0]
        values = values[:, self.columns] if self.projection is None else values
        if values.dtype.kind != "f" or np.isfinite(values).all():
            return values
        values = np.where(np.isfinite(values), values, np.nan)
        frame = self.plain.standard[0]
        if (partial := pack(values, None, frame, np.float32).partial) is not None:
            values[partial.places] = self._marginals(partial)[1] * frame.scale + frame.centre
        return values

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
        columns = self.columns if self.projection is None else np.arange(len(scale))
        return Frame(columns, centre, scale), (whiteners * scale, shifts, offsets, diagonal)

    def predict(
        self,
        rows: Array,
        *,
        densities: bool = False,
        probabilities: bool = False,
        threads: int = 1,
        device: str = "cpu",
    ) -> Prediction:
        """Evaluate raw (n, d) rows in float64. What was not asked for comes back empty.

        A row that lacks some values is judged by the marginal density of the others.
        """
        frame, arguments = self.standard
        owners = np.empty(0, np.intp) if self.owners is None else self.owners.astype(np.intp)
        classify, at_once = devices.classifier(device, len(rows), arguments, owners)
        result = Prediction(
            np.empty(len(rows), np.intp),
            np.empty(len(rows) if densities else 0),
            np.empty((len(rows) if probabilities else 0, self.classes)),
        )

        def fill(start: int) -> None:
            part = Prediction(*(array[start : start + step] for array in result))
            values, left_out = self._unfilled(rows[start : start + step])
            tiles, weights, partial = pack(values, None, frame, np.float64)
            classify(tiles, *part)
            if not (usable := weights[: len(values)]).all():
                _write(part, usable == 0, (MISSING, np.nan, np.nan))
            if partial is not None:
                _write(part, partial.places, self._predict_partial(partial))
            if densities and left_out is not None:
                part.log_densities[:] += left_out

        step = max(1024, at_once // rows.shape[1] // 64 * 64)
        spread(fill, range(0, len(rows), step), threads)
        return result

    def log_densities(self, rows: Array) -> Array:
        return self.predict(rows, densities=True).log_densities

    def _unfilled(self, rows: Array) -> tuple[Array, Array | None]:
        """Rows for the `standard` frame, and the log-density of what a projection leaves out."""
        rows = self.preparation.apply(rows)
        if self.projection is None:
            return rows, None
        return self.projection.apply(rows[:, self.columns])

    def _marginals(self, partial: PartialRows) -> tuple[Array, Array]:
        frame, (whiteners, _, offsets, _) = self.standard
        means = (self.reduced.means - frame.centre) / frame.scale
        return marginals(partial, means, whiteners, offsets + np.log(frame.scale).sum())

    def _predict_partial(self, partial: PartialRows) -> Prediction:
        joint = self._marginals(partial)[0]
        top = joint[:, :-1].max(axis=1)
        shares = np.exp(joint[:, :-1] - top[:, None])
        total = shares.sum(axis=1)
        if self.owners is not None:
            shares = shares @ np.eye(self.classes)[self.owners]
        log_scales = ~np.isnan(partial.rows) @ np.log(self.standard[0].scale)
        return Prediction(
            np.where(joint[:, -1] > top, self.classes, shares.argmax(axis=1)),
            np.logaddexp(top + np.log(total), joint[:, -1]) - log_scales,
            shares / total[:, None],
        )


def _write(prediction: Prediction, where: Array, values: tuple[Array | float, ...]) -> None:
    for array, value in zip(prediction, values, strict=True):
        if len(array):
            array[where] = value
