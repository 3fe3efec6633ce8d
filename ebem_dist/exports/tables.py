"""The per-image table, or a point set's rows, as CSV or Parquet."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv, parquet

from ebem_dist.display.text import encodable
from ebem_dist.exports.run import Export
from ebem_dist.result import Store
from ebem_dist.store.tables import NO_ID, id_column

Part = Callable[[], Any]
"""Makes the next rows as an Arrow table."""
_FORMULA = r"^([=+\-@\t\r])"


def write(job: Export) -> list[Path]:
    images = job.store.kind == "images"
    target = job.destination.path(f"{'table' if images else 'labels'}.{job.format}")
    parts: list[Part] = [partial(_image_table, job.store)] if images else point_parts(job.store)
    if job.format == "csv":
        parts = [partial(csv_bytes, part, header=at == 0) for at, part in enumerate(parts)]
    with job.destination.writing(target) as draft, closing(job.in_order(parts, "parts")) as results:
        if job.format == "csv":
            with draft.open("wb") as file:
                file.writelines(results)
        else:
            first = next(results)
            with parquet.ParquetWriter(draft, first.schema, compression="zstd") as writer:
                for table in chain([first], results):
                    writer.write_table(table)
    return [target]


def _image_table(store: Store) -> Any:
    table = store.table
    texts = {name: [encodable(text) for text in table[name]] for name in ("name", "class")}
    return pa.table({name: texts.get(name, table[name]) for name in table})


def point_parts(store: Store) -> list[Part]:
    """One for each stored chunk, in the order of the files and then of their rows."""
    chosen = store.generation.settings["labelling"]
    layers = ["labels", *(name for name in ("probabilities", "log_density") if name in chosen)]
    identifiers = {n: id_column(store.generation.folder, store.record(n)) for n in store.names}
    files = {
        name: {layer: store.layer(layer, name) for layer in layers + ["ids"] * bool(identifier)}
        for name, identifier in identifiers.items()
    }
    rows = _Rows(store, next(filter(None, identifiers.values()), None), files)
    return [
        partial(rows.table, name, slice(start, start + arrays["labels"].chunks[0]))
        for name, arrays in files.items()
        for start in range(0, max(arrays["labels"].shape[0], 1), arrays["labels"].chunks[0])
    ]


class _Rows:
    def __init__(self, store: Store, identifier: str | None, files: dict[str, dict[str, Any]]):
        self._identifier, self._files = identifier, files
        self._labels = store.generation.labels
        whole = all(own["ids"].dtype.kind == "i" for own in files.values() if "ids" in own)
        self._id_type = pa.int64() if whole else pa.string()
        names = {label.number: encodable(label.name) for label in self._labels}
        named = any(name.split()[0] not in ("component", "class") for name in names.values())
        self._classes = pa.array(map(names.get, range(max(names) + 1))) if named else None

    def table(self, name: str, rows: slice) -> Any:
        values = {layer: array[rows] for layer, array in self._files[name].items()}
        count, columns = len(values["labels"]), {"label": pa.array(values["labels"], pa.int32())}
        if self._classes is not None:
            columns["class"] = self._classes.take(columns["label"])
        # The noise, which comes last, has no probability.
        for label, own in zip(
            self._labels, values.get("probabilities", np.empty(0)).T, strict=False
        ):
            columns[f"probability_{label.number}"] = pa.array(own, from_pandas=True)
        if "log_density" in values:
            columns["log_density"] = pa.array(values["log_density"], from_pandas=True)
        first = {"file": pa.repeat(encodable(name), count)} if len(self._files) > 1 else {}
        if self._identifier:
            clash = self._identifier in first | columns
            first["input_" * clash + self._identifier] = self._ids(values.get("ids"), count)
        return pa.table(first | columns)

    def _ids(self, ids: Any, count: int) -> Any:
        if ids is None:
            return pa.nulls(count, self._id_type)
        if ids.dtype.kind == "i":
            return pa.array(ids, mask=ids == NO_ID).cast(self._id_type)
        return pa.array(ids.astype(object), pa.string(), mask=ids == "")


def csv_bytes(part: Part, header: bool) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    table, sink = part(), pa.BufferOutputStream()
    columns = [_inert(column) for column in table.columns]
    names = _inert(pa.array(table.column_names)).to_pylist()
    csv.write_csv(pa.table(columns, names), sink, csv.WriteOptions(include_header=header))
    return sink.getvalue()


def _inert(column: Any) -> Any:
    if column.type not in (pa.string(), pa.large_string()):
        return column
    return compute.replace_substring_regex(column, _FORMULA, r"'\1")


def image_parts(store: Store) -> list[Part]:
    return [partial(_image_table, store)]


def write_csv(path: Path, pieces: Iterable[Any]) -> None:
    with path.open("wb") as file:
        file.writelines(pieces)


def write_parquet(path: Path, tables: Iterator[Any]) -> None:
    table = next(tables)
    with (
        path.open("wb") as file,
        parquet.ParquetWriter(file, table.schema, compression="zstd") as out,
    ):
        while table is not None:
            out.write_table(table)
            table = next(tables, None)
