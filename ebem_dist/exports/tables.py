"""The per-image table, or a point set's rows, as CSV or Parquet."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import compute, csv, parquet

from ebem_dist.display.text import encodable
from ebem_dist.exports.run import Export
from ebem_dist.result import Store
from ebem_dist.store.tables import NO_ID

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
    files = {name: _layers(store, name) for name in store.names}
    schema = _schema(store, files)
    return [
        partial(
            _point_rows,
            store,
            name,
            layers,
            schema,
            slice(start, start + layers["labels"].chunks[0]),
        )
        for name, layers in files.items()
        for start in range(0, layers["labels"].shape[0], layers["labels"].chunks[0])
    ]


def _layers(store: Store, name: str) -> dict[str, Any]:
    chosen = store.settings_of(name).labelling
    has = {
        "labels": True,
        "ids": store.id_column(name),
        "probabilities": chosen.probabilities,
        "log_density": chosen.log_density,
    }
    return {layer: store.layer(layer, name) for layer in has if has[layer]}


def _schema(store: Store, files: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The column for each role. Files that were labelled at other times may lack some."""
    legends = {name: store.legend(name) for name in files}
    types = {"label": pa.int32()}
    if any(
        one.name.split()[0] not in ("component", "class") for own in legends.values() for one in own
    ):
        types["class"] = pa.string()
    if not all(map(store.is_current, files)):  # The same number then has several meanings.
        types["model"] = pa.string()
    for name, layers in files.items():
        if "probabilities" in layers:
            types |= dict.fromkeys(_probability_names(store, name, layers), pa.float32())
    if any("log_density" in layers for layers in files.values()):
        types["log_density"] = pa.float32()
    fields = {"file": pa.field("file", pa.string())} if len(files) > 1 else {}
    if ids := {name: layers["ids"] for name, layers in files.items() if "ids" in layers}:
        title = str(store.id_column(next(iter(ids))))
        title = f"input_{title}" if title in types or title in fields else title
        is_whole = all(own.dtype.kind == "i" for own in ids.values())
        fields["ids"] = pa.field(title, pa.int64() if is_whole else pa.string())
    return fields | {name: pa.field(name, kind) for name, kind in types.items()}


def _probability_names(store: Store, name: str, layers: dict[str, Any]) -> list[str]:
    """The column for each stored class. Joined classes share one, and the noise has none."""
    legend, joins = store.fitted(name).legend, store.joins if store.is_current(name) else {}
    assert legend is not None
    numbers = legend.numbers[: layers["probabilities"].shape[1]].tolist()
    return [f"probability_{joins.get(number, number)}" for number in numbers]


def _point_rows(
    store: Store, name: str, layers: dict[str, Any], schema: dict[str, Any], rows: slice
) -> Any:
    values = {layer: array[rows] for layer, array in layers.items()}
    labels = values.pop("labels")
    names = {label.number: encodable(label.name) for label in store.legend(name)}
    if (probabilities := values.pop("probabilities", None)) is not None:
        for title, own in zip(
            _probability_names(store, name, layers), probabilities.T, strict=True
        ):
            values[title] = values.get(title, 0) + own
    ids = values.pop("ids", None)
    columns = {role: pa.array(own, from_pandas=True) for role, own in values.items()}
    columns["label"] = pa.array(labels)
    if ids is not None:
        is_whole = ids.dtype.kind == "i"
        columns["ids"] = pa.array(
            ids if is_whole else ids.astype(object), mask=ids == (NO_ID if is_whole else "")
        )
    if "class" in schema:
        columns["class"] = pa.array(map(names.get, range(max(names) + 1))).take(columns["label"])
    for role, text in {"file": encodable(name), "model": store.record(name).generation}.items():
        if role in schema:
            columns[role] = pa.repeat(text, len(labels))
    absent = pa.nulls(len(labels))
    arrays = [columns.get(role, absent).cast(field.type) for role, field in schema.items()]
    return pa.table(arrays, schema=pa.schema(schema.values()))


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
