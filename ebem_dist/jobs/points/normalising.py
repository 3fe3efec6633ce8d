"""--normalise: the columns of each file put on one scale, so that batches can share a model."""

from dataclasses import dataclass

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.imaging.normalisation import Levels
from ebem_dist.mixture.preparation import Preparation
from ebem_dist.sources.tables.columns import Selection
from ebem_dist.sources.tables.reading import read_rows
from ebem_dist.sources.tables.sizes import spans
from ebem_dist.sources.tables.table import Table

_SAMPLE = 1 << 14


@dataclass(frozen=True, eq=False)
class Normaliser:
    """Takes the 1% and 99% quantiles of one file's columns to 0 and 1, after any transform."""

    levels: Levels
    transform: Preparation

    def __call__(self, rows: Array) -> Array:
        # The model applies the transform itself, so here it is undone again.
        with np.errstate(over="ignore"):
            scaled = self.levels.scaled(self.transform.apply(rows))
            return self.transform.invert(scaled).astype(np.float32)


def normaliser_of(
    table: Table, selection: Selection, transforms: tuple[str, ...]
) -> Normaliser | InputError:
    """From rows all over the table, the same on every run. An error concerns this table alone."""
    transform, rng, sample = Preparation(transforms), np.random.default_rng(0), []
    try:
        for start, stop in spans(0, table.rows, table.shard_rows):
            rows = read_rows(table, selection, start, stop)[0]
            sample.append(rows[rng.random(len(rows)) < _SAMPLE / table.rows])
    except InputError as error:
        return error
    return Normaliser(Levels.of(transform.apply(np.concatenate(sample))), transform)
