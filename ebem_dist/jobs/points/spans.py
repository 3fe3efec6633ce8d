"""A range of a table's rows, which is what one task reads, and its labelling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ebem_dist.arrays import Array
from ebem_dist.engine.shards import Weighted
from ebem_dist.imaging.labelling import tally
from ebem_dist.jobs.failures import failure, steady
from ebem_dist.jobs.points.normalising import Normaliser
from ebem_dist.model.record import FittedModel
from ebem_dist.settings.labelling import Labelling
from ebem_dist.sources.tables import reading
from ebem_dist.sources.tables.columns import Selection
from ebem_dist.sources.tables.table import Table
from ebem_dist.store.folder import Folder
from ebem_dist.store.records import Record
from ebem_dist.store.tables import NO_ID, write_rows

_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Span:
    table: Table
    selection: Selection
    start: int
    normaliser: Normaliser | None = None

    @property
    def name(self) -> str:
        return self.table.entry.name

    @property
    def size(self) -> int:
        return min(self.table.shard_rows, self.table.rows - self.start)

    @property
    def stop(self) -> int:
        return self.start + self.size

    def read(self) -> Iterator[Weighted]:
        with steady(self.table.entry):
            rows, weights = reading.read_rows(self.table, self.selection, self.start, self.stop)
        yield (self.normaliser(rows) if self.normaliser else rows), weights


def label_spans(
    generation: Folder, model: FittedModel, settings: Labelling, spans: Sequence[Span]
) -> list[Record]:
    records = []
    for span in spans:
        try:
            records.append(_label_span(generation, model, settings, span))
        except Exception as error:
            records.append(failure(span.name, error))
    return records


def _label_span(generation: Folder, model: FittedModel, settings: Labelling, span: Span) -> Record:
    table, name = span.table, span.name
    [(rows, _)] = span.read()
    with steady(table.entry):
        ids = reading.read_identifiers(table, span.selection, span.start, span.stop)
    pieces = (rows[at : at + _AT_ONCE] for at in range(0, len(rows), _AT_ONCE))
    found = [_predict(model, settings, piece) for piece in pieces]
    layers = {layer: np.concatenate([own[layer] for own, _ in found]) for layer in found[0][0]}
    if ids is not None:
        layers["ids"] = _storable(ids)
    id_column = span.selection.identifier if ids is not None else None
    place = write_rows(
        generation, name, table.rows, table.shard_rows, span.start, layers, id_column
    )
    counts, unexplained = tally(layers["labels"]), sum(count for _, count in found)
    return Record(
        name,
        "",
        "done",
        location=place,
        shape=(table.rows,),
        counts=counts,
        unexplained=unexplained,
    )


def _predict(model: FittedModel, settings: Labelling, rows: Array) -> tuple[dict[str, Array], int]:
    """The layers to store for these rows, and how many of them the model explains badly."""
    legend = model.legend
    assert legend is not None
    found = legend.predictor.predict(rows, densities=True, probabilities=settings.probabilities)
    # A row with no values has the class -1, which takes the 0 at the end.
    numbers = np.r_[legend.numbers, 0].astype(np.min_scalar_type(legend.numbers.max()))
    layers = {"labels": numbers.take(found.labels)}
    if settings.log_density:
        layers["log_density"] = found.log_densities.astype(np.float32)
    if settings.probabilities:
        layers["probabilities"] = found.probabilities.astype(np.float32)
    if model.outliers is None:
        return layers, 0
    return layers, int(model.outliers.flags(model.predictor, rows, found.log_densities).sum())


def _storable(ids: Any) -> Array:
    if ids.type == pa.int64():
        return np.asarray(ids.fill_null(NO_ID))
    return np.asarray(ids.fill_null(""), dtype=object)
