"""The kinds of truth: masks or polygons, files of classes, a column of the inputs, and arrays."""

import gzip
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ebem_dist import fs
from ebem_dist.analysis.originals import reopened_table, windows_of
from ebem_dist.analysis.scores import Pairs, added, count_pairs
from ebem_dist.arrays import Array
from ebem_dist.display.originals import stored_header
from ebem_dist.errors import InputError, UsageError
from ebem_dist.jobs.images.masks import UNMARKED, Masks, code_text
from ebem_dist.result import Store
from ebem_dist.settings import Settings
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.listing.search import find
from ebem_dist.sources.tables import reading
from ebem_dist.sources.tables.originals import reopened
from ebem_dist.sources.tables.registry import POINT_SUFFIXES, TEXT_FORMAT
from ebem_dist.sources.tables.sizes import spans
from ebem_dist.sources.tables.table import Table

Truth: TypeAlias = Callable[[str], Pairs | None]
"""Counts an input's pairs, given its name; or gives None if it has no truth."""
MOST_CLASSES = 1000
_SUFFIXES = re.compile(r"(\.[a-z][a-z0-9]*)(\.gz)?$")
_ROLES = re.compile(r"(^|[-_. /])(data|samples?|labels?|gates?|classes|truth|gt)(?=$|[-_. /])")


def class_text(value: Any) -> str:
    """One spelling for a class, whether it came as 2, 2.0, "2" or the "value 2" of a mask."""
    text = (
        str(int(value) if isinstance(value, bool | np.bool) else value)
        .strip()
        .removeprefix("value ")
    )
    if text.removesuffix(".0").lstrip("-").isdecimal():
        return text.removesuffix(".0")
    return text.lower() if text.startswith("#") else text


def open_truth(store: Store, truth: Any, column: str | None) -> Truth:
    if column is not None and store.kind == "images":
        raise UsageError(f"--column is for tables, and {store.url} holds images. Leave it out.")
    if truth is None and column is None:
        raise UsageError("There is nothing to score against. Give --truth, or for tables --column.")
    if truth is None:
        return partial(_own_column, store, str(column))
    if not isinstance(truth, str | os.PathLike):
        return partial(_from_array, store, _by_name(store, truth))
    path = fs.absolute(os.fspath(truth))
    if store.kind == "images":
        masks = Masks.find(path, store.settings.images.stack).among(store.names)
        return partial(_from_mask, store, masks)
    if column is None and not fs.look_up(path) and not set("/*") & set(os.fspath(truth)):
        return partial(_own_column, store, os.fspath(truth))
    return partial(_from_file, store, _files(store, path), column)


def _limited(parts: Iterable[Mapping[tuple[str, int], int]]) -> Pairs:
    total = added([])
    for part in parts:
        total.update(part)
        if len({true for true, _ in total}) > MOST_CLASSES:
            raise InputError(
                f"its truth has over {MOST_CLASSES:,} different values; give classes, "
                "not measurements or the numbers of objects"
            )
    return total


def _from_mask(store: Store, masks: Masks, name: str) -> Pairs | None:
    if (mask := masks.open(name, stored_header(store, name))) is None:
        return None
    labels = store.labels(name)
    windows = windows_of(labels)
    return _limited(
        {
            (class_text(mask.class_names.get(code) or code_text(code)), label): count
            for (code, label), count in count_pairs(codes, np.asarray(labels[window])).items()
            if code != UNMARKED
        }
        for window, codes in zip(windows, mask.read(windows), strict=True)
    )


def _pairs(classes: Any, labels: Array) -> Pairs:
    """Of classes of any type, among which missing ones are unlabelled."""
    codes, values = pd.factorize(classes)
    counts = count_pairs(codes, labels).items()
    return added({(class_text(values[code]), label): n} for (code, label), n in counts if code >= 0)


def _by_name(store: Store, truth: Any) -> Mapping[str, Any]:
    if not isinstance(truth, Mapping) and len(names := store.given or store.names) == 1:
        return {names[0]: truth}
    if not isinstance(truth, Mapping) or truth.keys() - store.records.keys():
        raise UsageError(
            f"Give the truth as arrays by input name, as in {{{store.names[0]!r}: ...}}."
        )
    return truth


def _from_array(store: Store, arrays: Mapping[str, Any], name: str) -> Pairs | None:
    if name not in arrays:
        return None
    truth, labels = arrays[name], store.labels(name)
    truth = truth if getattr(truth, "ndim", 1) > 1 else np.asarray(truth)
    if truth.shape != labels.shape:
        raise InputError(f"it has the shape {labels.shape}, and its truth {truth.shape}")
    return _limited(
        _pairs(np.asarray(truth[window]).ravel(), np.asarray(labels[window]))
        for window in windows_of(labels)
    )


def _own_column(store: Store, column: str, name: str) -> Pairs:
    with reopened_table(store, name, column) as table:
        return _from_column(table, column, store.labels(name))


def _from_column(table: Table, column: str, labels: Any) -> Pairs:
    _check_rows(table.rows, labels, table.entry)
    return _limited(
        _pairs(reading.read_classes(table, column, *span).to_pandas(), labels[slice(*span)])
        for span in spans(0, table.rows, table.shard_rows)
    )


def _check_rows(rows: int, labels: Any, truth: Entry) -> None:
    if rows != labels.shape[0]:
        raise InputError(
            f"it has {labels.shape[0]:,} rows, and its truth {truth.name} has {rows:,}; "
            "give one class for each row, in the same order"
        )


def _key(name: str) -> tuple[str, ...]:
    """What a table's name and its truth's have in common: a/07.fcs and a/07_gates.csv.gz."""
    bare = _ROLES.sub("", _SUFFIXES.sub("", name.lower()))
    return tuple(part.strip("-_. ") for part in bare.strip("/").split("/"))


def _files(store: Store, path: str) -> dict[str, list[Entry]]:
    """Each input's files of classes: those whose name is the longest end of its own."""
    found, by_key = list(find([path], POINT_SUFFIXES)), defaultdict(list)
    if len(store.names) == 1 and [entry.paths for entry in found] == [(path,)]:
        return {store.names[0]: found}
    for entry in found:
        by_key[_key(entry.name)].append(entry)
    files: dict[str, list[Entry]] = {}
    owners: dict[str, str] = {}
    for name in store.names:
        key = _key(name)
        if own := next(filter(None, (by_key.get(key[at:]) for at in range(len(key)))), None):
            files[name] = own
            if (other := owners.setdefault(own[0].name, name)) != name:
                raise InputError(
                    f"{own[0].name} could be the truth of {other} or of {name}. "
                    "Put each truth in a folder of the same name as its input's."
                )
    return files


def _from_file(
    store: Store, files: Mapping[str, list[Entry]], column: str | None, name: str
) -> Pairs | None:
    if name not in files:
        return None
    (entry, *others), labels = files[name], store.labels(name)
    if others:
        raise InputError(f"both {entry.name} and {others[0].name} are its truth; keep one")
    if reading.format_of_file(entry) is TEXT_FORMAT:
        classes = _text_column(entry, column, labels.shape[0])
        _check_rows(len(classes), labels, entry)
        return _limited(_pairs(classes[side], labels[side]) for [side] in windows_of(labels))
    with reopened(entry, Settings.of(store.kind, {}), column) as table:
        if column is None and len(table.columns) > 1:
            raise _several_columns(entry)
        return _from_column(table, column or table.columns[0].name, labels)


def _several_columns(entry: Entry) -> InputError:
    return InputError(f"its truth {entry.name} has several columns; name one with --column")


def _text_column(entry: Entry, column: str | None, rows: int) -> Any:
    """Not through the reader of points, which tells titles and footers from rows by their numbers.

    Here any word may be a class, and it is the number of lines that shows whether there is a title.
    """
    options = {"header": None, "dtype": "category", "skip_blank_lines": False}
    words = {"keep_default_na": False, "na_values": ["", "NA", "NaN", "nan"]}
    with fs.reporting(entry.paths[0]), fs.open_binary(entry.paths[0]) as stream:
        file = gzip.GzipFile(fileobj=stream) if entry.name.lower().endswith(".gz") else stream
        try:
            separator = max([b",", b";", b"\t"], key=file.readline().count).decode()
            file.seek(0)
            cells = pd.read_csv(file, sep=separator, **options, **words)
        except (ValueError, EOFError):
            raise InputError(
                f"its truth {entry.name} is empty, cut off, ragged or not UTF-8; save it again as CSV"
            ) from None
    if column is None and cells.shape[1] > 1:
        raise _several_columns(entry)
    if column is not None and column not in (titles := cells.iloc[0].dropna()).tolist():
        raise InputError(
            f"its truth {entry.name} has no column {column!r}, only {', '.join(titles)}"
        )
    classes = cells[0 if column is None else cells.iloc[0].tolist().index(column)].array
    # pandas titles a column that has no name with 0.
    is_alone = (classes == classes[0]).sum() == 1
    if len(classes) > rows and (is_alone or (classes[0] == "0" and pd.notna(classes[rows]))):
        classes = classes[1:]
    return classes[:rows] if classes[rows:].isna().all() else classes
