"""AnnData files: one matrix with a row for each cell, beside the cells' annotations (obs)."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from ebem_dist.errors import InputError
from ebem_dist.extras import require
from ebem_dist.fs import open_binary
from ebem_dist.sources.tables.sizes import MAX_FEATURES, check_shape, check_volume, spans
from ebem_dist.sources.tables.table import NUMBERS, TEXT, Column, Request, Table, fold

_FEW_GENES = 50
"""With more than these, the principal components are preferred, as they are by scanpy."""
_BAND_VALUES = 1 << 22


@dataclass(frozen=True, slots=True)
class AnnDataSource:
    """A key is the position of a column of the matrix, or the path of an annotation."""

    path: str
    matrix: str

    def blocks(self, keys: Sequence[str], start: int, stop: int) -> Iterator[Sequence[Any]]:
        chosen = [key for key in keys if key.isdecimal()]
        positions = list(map(int, chosen))
        with _opened(self.path) as file:
            others = {k: _annotation(file[k], start, stop) for k in keys if not k.isdecimal()}
            matrix = file[self.matrix]
            step = max(1, _BAND_VALUES // _shape(matrix)[1])
            by_column = _columns(matrix, positions) if chosen and _is_by_column(matrix) else None
            for first, last in spans(start, stop, step):
                block = {key: cells[first - start : last - start] for key, cells in others.items()}
                if chosen:
                    band = (
                        _rows(matrix, first, last, positions)
                        if by_column is None
                        else by_column[first:last].toarray()
                    )
                    block.update(zip(chosen, band.T, strict=True))
                yield [block[key] for key in keys]


def open_h5ad(request: Request) -> Table:
    with _opened(request.path) as file:
        if "obs" not in file or "_index" not in file["obs"].attrs:
            raise InputError("it is not AnnData, or a very old form; save it with write_h5ad")
        place, basis = _choose_matrix(file, request), ""
        matrix = file[place]
        (rows, width), dtype = (
            _shape(matrix),
            (matrix if hasattr(matrix, "dtype") else matrix["data"]).dtype,
        )
        check_volume(max(rows, width), request.entry.size)
        title = place.removeprefix("obsm/").removeprefix("layers/")
        is_embedding = place.startswith("obsm/")
        names = (
            [f"{title}_{at + 1}" for at in range(width)] if is_embedding else _genes(file, place)
        )
        columns = _matrix_columns(names, title, dtype, request)
        check_shape(rows, len(columns))
        columns += _annotation_columns(file["obs"], {column.name for column in columns})
        if title == "X_pca" and request.variable is None and "uns/pca/variance" in file:
            basis = hashlib.sha256(file["uns/pca/variance"][:8].tobytes()).hexdigest()
        unit = rows if _is_by_column(matrix) else 1
    notes = () if request.variable else (f"The matrix {title} is read; --variable picks another.",)
    source = AnnDataSource(request.path, place)
    return Table(request.entry, rows, tuple(columns), source, unit, notes, basis)


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    require("anndata", "cytometry", "reading h5ad")
    import h5py

    with open_binary(path) as stream:
        try:
            with h5py.File(stream) as file:
                yield file
        except OSError as error:
            raise InputError(
                f"it is cut off, damaged or not h5ad ({error}); write or copy it again"
            ) from None


def _choose_matrix(file: Any, request: Request) -> str:
    """The path in the file of the matrix that was asked for, or else of the customary one."""
    paths = ["X", "raw/X", *(f"{g}/{name}" for g in ("obsm", "layers") for name in file.get(g, ()))]
    paths = [path for path in paths if path in file and len(_shape(file[path])) == 2]
    if not paths:
        raise InputError("it holds no matrix in X, obsm or layers; save one with it")
    if request.variable is None:
        has_many = "X" not in paths or _shape(file["X"])[1] > _FEW_GENES
        asks_genes = any(not fold(name).startswith("x_pca") for name in request.options.columns)
        return "obsm/X_pca" if "obsm/X_pca" in paths and has_many and not asks_genes else paths[0]
    for group in ("", "obsm/", "layers/", "obsm/X_"):
        if group + request.variable in paths:
            return group + request.variable
    raise InputError(f"it has no matrix {request.variable!r}; give --variable {' or '.join(paths)}")


def _shape(node: Any) -> tuple[int, ...]:
    """Of a dense matrix, which is a data set, or of a sparse one, which is a group."""
    return tuple(map(int, node.attrs.get("shape", getattr(node, "shape", None) or ())))


def _is_by_column(matrix: Any) -> bool:
    return bool(matrix.attrs.get("encoding-type") == "csc_matrix")


def _rows(matrix: Any, first: int, last: int, positions: list[int]) -> Any:
    if hasattr(matrix, "dtype"):
        return matrix[first:last][:, positions]
    return _lines(matrix, first, last, _shape(matrix)[1])[:, positions].toarray()


def _columns(matrix: Any, positions: list[int]) -> Any:
    """Whole columns of a sparse matrix that is stored by column, ready to be sliced by row."""
    lines = [_lines(matrix, at, at + 1, _shape(matrix)[0]) for at in positions]
    return sparse.vstack(lines).T.tocsr()


def _lines(matrix: Any, first: int, last: int, length: int) -> Any:
    """A run of the rows of a CSR matrix, or of the columns of a CSC one.

    AnnData's own slicing on disk relies on SciPy's private methods, and fails with SciPy 1.17.
    """
    edges = matrix["indptr"][first : last + 1]
    data, indices = (matrix[name][edges[0] : edges[-1]] for name in ("data", "indices"))
    lines = sparse.csr_array((data, indices, edges - edges[0]), (last - first, length))
    lines.check_format()
    return lines


def _genes(file: Any, place: str) -> list[str]:
    from anndata.io import read_elem

    genes = file["raw/var" if place == "raw/X" else "var"]
    return list(map(str, read_elem(genes[genes.attrs["_index"]])))


def _matrix_columns(names: list[str], title: str, dtype: Any, request: Request) -> list[Column]:
    """All of them, or of a matrix that is too wide to fit only those that were asked for."""
    asked, columns = set(map(fold, request.options.columns)), dict[str, Column]()
    if len(names) > MAX_FEATURES and not asked:
        raise InputError(
            f"its matrix {title} has {len(names):,} columns and the limit is {MAX_FEATURES:,}; "
            "add principal components with scanpy.pp.pca, or name some genes with --columns"
        )
    fits_float32 = np.can_cast(dtype, np.float32)
    for at, name in enumerate(names):
        if len(names) <= MAX_FEATURES or fold(name) in asked:
            name = f"{name} ({at + 1})" if name in columns else name
            columns[name] = Column(name, str(at), NUMBERS, fits_float32=fits_float32, group=title)
    if not columns:
        raise InputError(f"its matrix {title} has none of the columns in --columns; check them")
    return list(columns.values())


def _annotation_columns(obs: Any, taken: set[str]) -> list[Column]:
    columns, index = [], obs.attrs["_index"]
    for name in dict.fromkeys([index, *obs.attrs["column-order"]]):
        node = obs[name]
        values = node if hasattr(node, "dtype") else node.get("values")
        is_numeric = values is not None and values.dtype.kind in "iuf"
        columns.append(
            Column(
                f"{name} (obs)" if name in taken else name.removeprefix("_"),
                f"obs/{name}",
                NUMBERS if is_numeric else TEXT,
                index=name == index,
                aside=None if name == index else "an annotation of the cells",
            )
        )
    return columns


def _annotation(node: Any, start: int, stop: int) -> Any:
    from anndata.io import read_elem

    if not hasattr(node, "dtype"):  # Categories, or values with a mask.
        return pa.array(read_elem(node)[start:stop])
    return pa.array((node.asstr() if node.dtype == object else node)[start:stop])
