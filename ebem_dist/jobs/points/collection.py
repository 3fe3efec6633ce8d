"""Fitting and labelling point sets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.engine.shards import Shards, Weighted, shard
from ebem_dist.engine.tasks import Engine
from ebem_dist.errors import InputError, UsageError
from ebem_dist.imaging.labelling import tally
from ebem_dist.jobs.failures import failure, steady
from ebem_dist.jobs.fitting import Checkpoint, fit_options, fit_shards
from ebem_dist.jobs.kind import InputKind
from ebem_dist.model.record import FittedModel, Legend
from ebem_dist.settings.labelling import Labelling
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.listing.search import POINT_SUFFIXES, find
from ebem_dist.sources.tables import reading
from ebem_dist.sources.tables.reading import Selection, Table, TextOptions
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

    def read(self) -> Iterator[Weighted]:
        with steady(self.table.entry):
            found = reading.read_rows(
                self.table, self.selection, self.start, self.start + self.size
            )
        yield found


@dataclass
class Points(InputKind[Table]):
    _selection: Selection = field(default=Selection(()), init=False)

    def entries(self, inputs: Sequence[str]) -> list[Entry]:
        own, skip = self.settings.running, [self.output.url]
        return find(inputs, POINT_SUFFIXES, include=own.include, exclude=own.exclude, skip=skip)

    def opener(self) -> Callable[[Entry], Table]:
        s = self.settings.tables
        text = TextOptions(s.separator, s.decimal, s.header, s.skip_rows, s.encoding)
        return partial(reading.open_table, scratch=self.scratch.url, text=text)

    def admit(
        self, engine: Engine, inputs: dict[str, Table], fitted: FittedModel | None
    ) -> dict[str, InputError]:
        settings, causes = self.settings.tables, {}
        columns = settings.columns or (fitted.names if fitted else ())
        if fitted and len(columns) != len(fitted.names):
            raise UsageError(
                f"--columns names {len(columns)} columns, and the model needs "
                f"{len(fitted.names)}: {', '.join(fitted.names)}. Name those, in that order."
            )
        try:
            self._selection = reading.choose_columns(
                list(inputs.values()),
                columns=columns,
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
                reading.check_table(table, self._selection)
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

    def writer(self, generation: Folder, model: FittedModel | None) -> "_Writer":
        assert model is not None and model.legend is not None
        return _Writer(generation, model.legend, model.outlier_log_density, self.settings.labelling)

    def batch_limits(self) -> tuple[int, int]:
        return 1 << 20, 128


@dataclass(frozen=True)
class _Writer:
    generation: Folder
    legend: Legend
    outlier_log_density: float | None
    settings: Labelling

    def __call__(self, spans: Sequence[Span]) -> list[Record]:
        records = []
        for span in spans:
            try:
                records.append(self._write(span))
            except Exception as error:
                records.append(failure(span.name, error))
        return records

    def _write(self, span: Span) -> Record:
        table, stop = span.table, span.start + span.size
        with steady(table.entry):
            rows = reading.read_rows(table, span.selection, span.start, stop)[0]
            ids = reading.read_identifiers(table, span.selection, span.start, stop)
        layers, unexplained = self._layers(rows)
        if ids is not None:
            layers["ids"] = _storable(ids)
        id_column = span.selection.identifier if ids is not None else None
        location = write_rows(
            self.generation, span.name, table.rows, table.shard_rows, span.start, layers, id_column
        )
        counts = tally(layers["labels"])
        return Record(
            span.name, "", "done", None, (), location, None, (table.rows,), "", counts, unexplained
        )

    def _layers(self, rows: Array) -> tuple[dict[str, Array], int]:
        model, settings, unexplained = self.legend.predictor, self.settings, 0
        outlier_log_density = (
            -np.inf if self.outlier_log_density is None else self.outlier_log_density
        )
        numbers = np.r_[self.legend.numbers, 0].astype(
            np.min_scalar_type(self.legend.numbers.max())
        )
        layers = {"labels": np.empty(len(rows), numbers.dtype)}
        if settings.log_density:
            layers["log_density"] = np.empty(len(rows), np.float32)
        if settings.probabilities:
            layers["probabilities"] = np.empty((len(rows), model.classes), np.float32)
        for start in range(0, len(rows), _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            found = model.predict(rows[part], densities=True, probabilities=settings.probabilities)
            layers["labels"][part] = numbers.take(found.labels)
            unexplained += int(np.count_nonzero(found.log_densities < outlier_log_density))
            if settings.log_density:
                layers["log_density"][part] = found.log_densities
            if settings.probabilities:
                layers["probabilities"][part] = found.probabilities
        return layers, unexplained


def _storable(ids: Any) -> Array:
    """Whole numbers as they are, and anything else as text."""
    import pyarrow as pa

    if pa.types.is_integer(ids.type) and ids.type != pa.uint64():
        return np.asarray(ids.cast(pa.int64()).fill_null(NO_ID))
    return np.asarray(ids.cast(pa.large_string()).fill_null(""), dtype=object)
