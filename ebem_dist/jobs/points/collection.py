"""Fitting and labelling point sets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ebem_dist.arrays import Array
from ebem_dist.engine.shards import Shards, Weighted, shard
from ebem_dist.engine.tasks import Engine
from ebem_dist.errors import InputError, UsageError
from ebem_dist.imaging.labelling import tally
from ebem_dist.jobs.failures import failure, steady
from ebem_dist.jobs.fitting import Checkpoint, fit_options, fit_shards
from ebem_dist.jobs.kind import InputKind, Writer
from ebem_dist.model.record import FittedModel
from ebem_dist.settings.labelling import Labelling
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.listing.search import find
from ebem_dist.sources.tables import columns, reading
from ebem_dist.sources.tables.columns import Selection
from ebem_dist.sources.tables.registry import POINT_SUFFIXES
from ebem_dist.sources.tables.table import Request, Table
from ebem_dist.store.folder import Folder
from ebem_dist.store.records import Record
from ebem_dist.store.tables import NO_ID, write_rows

_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Span:
    """A range of a table's rows."""

    table: Table
    selection: Selection
    start: int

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
            found = reading.read_rows(self.table, self.selection, self.start, self.stop)
        yield found


@dataclass
class Points(InputKind[Table]):
    _selection: Selection = field(default=Selection(()), init=False)

    def entries(self, inputs: Sequence[str]) -> list[Entry]:
        own, skip = self.settings.running, [self.output.url]
        return find(inputs, POINT_SUFFIXES, include=own.include, exclude=own.exclude, skip=skip)

    def opener(self) -> Callable[[Entry], Table]:
        scratch, options = self.scratch.url, self.settings.tables
        id_column = self.settings.labelling.id_column
        return lambda entry: reading.open_table(Request(entry, scratch, options, id_column))

    def admit(
        self, engine: Engine, inputs: dict[str, Table], fitted: FittedModel | None
    ) -> dict[str, InputError]:
        settings, causes = self.settings.tables, {}
        names = settings.columns or (fitted.names if fitted else ())
        if fitted and len(names) != len(fitted.names):
            raise UsageError(
                f"--columns names {len(names)} columns, and the model needs "
                f"{len(fitted.names)}: {', '.join(fitted.names)}. Name those, in that order."
            )
        try:
            self._selection = columns.choose_columns(
                list(inputs.values()),
                columns=names,
                weight_column=None if fitted else settings.weight_column,
                id_column=self.settings.labelling.id_column,
            )
        except (InputError, UsageError) as error:
            if fitted is None:
                raise
            return dict.fromkeys(inputs, InputError(str(error)))
        for name, reason in self._selection.passed_over.items():
            self.notes.append(f"Column {name!r} is not fitted: {reason}")
        for name, table in inputs.items():
            try:
                columns.numeric_columns(table, self._selection)
                columns.identifier_column(table, self._selection)
            except InputError as error:
                causes[name] = error
        return causes

    def pieces(self, one: Table) -> list[Span]:
        return [Span(one, self._selection, start) for start in range(0, one.rows, one.shard_rows)]

    def fit(self, engine: Engine, inputs: list[Table], memo: Checkpoint) -> FittedModel:
        names, plan = self._selection.features, fit_options(self.settings, None)
        shards = shard([piece for table in inputs for piece in self.pieces(table)], len(names))
        return fit_shards(Shards.of(engine, shards, len(names), memo), plan, names, None)

    def branches(self) -> list[str]:
        return ["tables"]

    def writer(self, generation: Folder, model: FittedModel | None) -> Writer:
        assert model is not None
        return partial(_label_spans, generation, model, self.settings.labelling)

    def batch_limits(self) -> tuple[int, int]:
        return 1 << 20, 128


def _label_spans(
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
    table, name, legend = span.table, span.name, model.legend
    assert legend is not None
    with steady(table.entry):
        rows = reading.read_rows(table, span.selection, span.start, span.stop)[0]
        ids = reading.read_identifiers(table, span.selection, span.start, span.stop)
    predict = partial(
        legend.predictor.predict, densities=True, probabilities=settings.probabilities
    )
    found = [predict(rows[at : at + _AT_ONCE]) for at in range(0, len(rows), _AT_ONCE)]
    numbers = np.r_[legend.numbers, 0].astype(np.min_scalar_type(legend.numbers.max()))
    layers = {"labels": np.concatenate([numbers.take(part.labels) for part in found])}
    densities, least = np.concatenate([p.log_densities for p in found]), model.outlier_log_density
    if settings.log_density:
        layers["log_density"] = densities.astype(np.float32)
    if settings.probabilities:
        layers["probabilities"] = np.concatenate([p.probabilities for p in found], dtype=np.float32)
    if ids is not None:
        layers["ids"] = _storable(ids)
    id_column = span.selection.identifier if ids is not None else None
    place = write_rows(
        generation, name, table.rows, table.shard_rows, span.start, layers, id_column
    )
    counts = tally(layers["labels"])
    unexplained = 0 if least is None else int(np.count_nonzero(densities < least))
    return Record(name, "", "done", None, (), place, None, (table.rows,), "", counts, unexplained)


def _storable(ids: Any) -> Array:
    """Whole numbers as they are, and anything else as text."""
    if pa.types.is_integer(ids.type) and ids.type != pa.uint64():
        return np.asarray(ids.cast(pa.int64()).fill_null(NO_ID))
    return np.asarray(ids.cast(pa.large_string()).fill_null(""), dtype=object)
