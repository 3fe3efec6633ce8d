"""Point sets as a kind of input: which files and columns are used, and how they are fitted."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ebem_dist.columns import Spread
from ebem_dist.engine.shards import Shards, shard
from ebem_dist.engine.tasks import Engine, task
from ebem_dist.errors import InputError
from ebem_dist.jobs.bulk import Unopened
from ebem_dist.jobs.fitting import Checkpoint, fit_options, fit_shards
from ebem_dist.jobs.kind import InputKind, Writer
from ebem_dist.jobs.points.normalising import Normaliser, normaliser_of
from ebem_dist.jobs.points.spans import Span, label_spans
from ebem_dist.jobs.points.training import train
from ebem_dist.model.record import FittedModel
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.listing.listing import Listing
from ebem_dist.sources.listing.search import find
from ebem_dist.sources.tables import lakes
from ebem_dist.sources.tables.columns import (
    Selection,
    check_positions,
    check_table,
    choose_columns,
    listed,
    numeric_columns,
    selection_for,
)
from ebem_dist.sources.tables.reading import open_table
from ebem_dist.sources.tables.registry import POINT_SUFFIXES
from ebem_dist.sources.tables.table import Request, Table, fold
from ebem_dist.store.folder import Folder


@dataclass
class Points(InputKind[Table]):
    _selection: Selection = field(default=Selection(()), init=False)
    _normalisers: dict[str, Normaliser] = field(default_factory=dict, init=False)

    def entries(self, inputs: Sequence[str], spread: Spread) -> Listing:
        own, skip = self.settings.running, [self.output.url]
        filters: dict[str, Any] = {"include": own.include, "exclude": own.exclude, "skip": skip}
        found = list(find(inputs, POINT_SUFFIXES, **filters, spread=spread))
        if variable := self.settings.images.variable:
            # The listing gives each array of a Zarr group as an input.
            members = ((entry, entry.paths[0].partition(".zarr/")[2]) for entry in found)
            found = [entry for entry, member in members if member in ("", variable)]
        kept = lakes.current(found, inputs)
        if dropped := len(found) - len(kept):
            self.notes.append(f"{dropped:,} files are left out: their Delta Lake log drops them")
        return Listing.of(kept, spread)

    def opener(self) -> Callable[[Entry], Table]:
        scratch, settings = self.scratch.url, self.settings
        return lambda entry: open_table(Request.of(entry, scratch, settings))

    def admit(
        self, engine: Engine, inputs: dict[str, Table], model: FittedModel | None
    ) -> dict[str, InputError]:
        own, tables = self.settings.tables, list(inputs.values())
        id_column = self.settings.labelling.id_column
        if model is None:
            self._selection = choose_columns(
                tables,
                columns=own.columns,
                weight_column=own.weight_column,
                id_column=id_column,
                train_column=own.train_column,
            )
        else:
            weights = own.weight_column if self.settings.running.update else None
            self._selection = selection_for(model.names, tables, own.columns, id_column, weights)
        self.notes += dict.fromkeys(note for table in tables for note in table.notes)
        self.notes += _passed_over_notes(self._selection)
        bases = Counter(table.basis for table in tables if table.basis)
        causes = {}
        for name, table in inputs.items():
            try:
                self._check(table, model, max(bases, key=bases.__getitem__, default=""))
            except InputError as error:
                causes[name] = error
        if self.settings.segmenting.normalise:
            usable = [table for name, table in inputs.items() if name not in causes]
            causes |= self._measure_levels(engine, usable, model)
        return causes

    def _measure_levels(
        self, engine: Engine, tables: list[Table], model: FittedModel | None
    ) -> dict[str, InputError]:
        transforms = model.predictor.preparation.transforms if model else self._transforms()
        tasks = [task("levels", normaliser_of, one, self._selection, transforms) for one in tables]
        found = dict(zip((one.entry.name for one in tables), engine.gather(tasks), strict=True))
        self._normalisers = {n: one for n, one in found.items() if isinstance(one, Normaliser)}
        return {name: one for name, one in found.items() if isinstance(one, InputError)}

    def _transforms(self) -> tuple[str, ...]:
        """For each feature: that of --transform, or else the one that its format calls for."""
        given = self.settings.fitting.transform
        return tuple(given or usual or "none" for usual in self._selection.transforms)

    def _check(self, table: Table, model: FittedModel | None, basis: str) -> None:
        """Raise unless the table's columns mean what those of the others, or the model's, mean."""
        own, selection = self.settings.tables, self._selection
        check_table(table, selection)
        named = set(map(fold, own.columns)) & set(map(fold, selection.features))
        if not named and self.settings.fitting.model is None:
            check_positions(table, selection, [own.weight_column, own.train_column])
        if table.basis not in ("", basis):
            raise InputError(
                "its principal components were computed apart from those of the other files; "
                "compute them on all the cells together, or give --variable X"
            )
        columns = numeric_columns(table, selection)
        for column, expected in zip(columns, self._expects_raw(model), strict=False):
            is_raw = column.transform != "none"
            if column.transform is not None and expected not in (None, is_raw):
                raise InputError(
                    f"its channel {column.name!r} is {'raw' if is_raw else 'already transformed'}, "
                    "unlike that of the files that make the model; export all the files alike"
                )

    def _expects_raw(self, model: FittedModel | None) -> list[bool | None]:
        """For each feature, whether a cytometer's signal must be untransformed; None if unknown."""
        if model is None:
            return [None if one is None else one != "none" for one in self._selection.transforms]
        transforms = model.predictor.preparation.transforms or ("none",) * len(model.names)
        # A model with no transform may be of raw events too, if a user turned the transform off.
        own = self.settings.fitting
        otherwise = False if own.transform is None and own.model is None else None
        return [otherwise if one == "none" else True for one in transforms]

    def pieces(self, one: Table) -> list[Span]:
        normaliser, starts = (
            self._normalisers.get(one.entry.name),
            range(0, one.rows, one.shard_rows),
        )
        return [Span(one, self._selection, start, normaliser) for start in starts]

    def fit(
        self, engine: Engine, inputs: list[Table], unopened: Sequence[Unopened], memo: Checkpoint
    ) -> FittedModel:
        names, options = self._selection.features, fit_options(self.settings, None)
        transforms = self._transforms()
        if self.settings.fitting.transform is None and (used := set(transforms) - {"none"}):
            options = replace(options, transform=transforms)
            self.notes.append(
                f"Markers are fitted after the transform {min(used)}; --transform changes that"
            )
        spans = [piece for table in inputs for piece in self.pieces(table)]
        if self.settings.tables.train_column is not None:
            return train(engine, spans, options, self.settings, self.notes)
        shards = Shards.of(engine, shard(spans, len(names)), len(names), memo)
        return fit_shards(shards, options, names, None)

    def branches(self) -> list[str]:
        return ["tables"]

    def writer(self, generation: Folder, model: FittedModel | None) -> Writer:
        assert model is not None
        return partial(label_spans, generation, model, self.settings.labelling)

    def batch_limits(self) -> tuple[int, int]:
        return 1 << 20, 128


def _passed_over_notes(selection: Selection) -> list[str]:
    by_reason = defaultdict(list)
    for name, reason in selection.passed_over.items():
        by_reason[reason].append(repr(name))
    return [
        f"Column {names[0]} is not fitted: {reason}"
        if len(names) == 1
        else f"Columns {listed(names)} are not fitted: {reason}"
        for reason, names in by_reason.items()
    ]
