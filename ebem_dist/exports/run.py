"""A store's results as ordinary files."""

import os
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from ebem_dist.display.text import counted
from ebem_dist.errors import EbemError, UsageError
from ebem_dist.exports import FORMATS
from ebem_dist.exports.destination import Destination, local_path
from ebem_dist.result import Store, damaged, open_store

_TABLES = ("csv", "parquet")
_LISTED = 20
_MOST_WORKERS = 8
"""By default, since each holds a block of pixels or rows."""


class Incomplete(EbemError):
    """Some images could not be exported. All the others were."""

    def __init__(self, written: list[Path], failures: dict[str, str]) -> None:
        self.written, self.failures = written, failures
        lines = [f"\n  {name}: {cause}" for name, cause in list(failures.items())[:_LISTED]]
        lines += [f"\n  and {len(failures) - _LISTED:,} more"] * (len(failures) > _LISTED)
        super().__init__(
            f"{counted(len(failures), 'image')} could not be exported:{''.join(lines)}"
        )


def export(
    store: Store | str | os.PathLike[str],
    folder: str | os.PathLike[str],
    format: str | None = None,
    *,
    workers: int | None = None,
    progress: bool = False,
) -> list[Path]:
    """Write a store's results into a folder, and return the files.

    `format` is png, tiff, overlay, mean, csv or parquet; by default png for images and csv for
    points. Only files of earlier exports are replaced. If some images fail, the rest are written
    and then `Incomplete` is raised.
    """
    from dask.system import CPU_COUNT

    store = open_store(store)
    format = format or ("png" if store.kind == "images" else "csv")
    _check(store, local_path(folder), format)
    run = partial(_in_order, workers=workers or min(CPU_COUNT, _MOST_WORKERS), bars=progress)
    write = _export_table if format in _TABLES else _export_images
    return write(store, Destination(folder), format, run)


def _check(store: Store, folder: Path, format: str) -> None:
    place = store.root.folder
    if format not in FORMATS:
        raise UsageError(f"The format is {format!r}. Give one of {', '.join(FORMATS)}.")
    if not store.names:
        raise UsageError(f"{place} holds no labels. Make some with ebem segment or ebem label.")
    if store.kind == "points" and format not in _TABLES:
        raise UsageError(f"{place} holds a point set, which has no {format}. Use csv or parquet.")
    if folder.resolve().is_relative_to(place.url):
        raise UsageError(f"{folder} is inside the store. Choose a folder outside it.")


Run = Callable[[Sequence[Callable[[], Any]], str], Generator[Any, None, None]]


def _export_images(store: Store, destination: Destination, format: str, run: Run) -> list[Path]:
    from ebem_dist.exports.images import export_image

    def attempt(name: str) -> Path | str:
        try:
            return export_image(store, name, destination, format)
        except Exception as error:  # A damaged chunk raises whatever its codec does.
            return str(error) if isinstance(error, EbemError) else damaged(store, error)

    names = store.names
    results = dict(zip(names, run([partial(attempt, n) for n in names], "images"), strict=True))
    written = [result for result in results.values() if isinstance(result, Path)]
    if failures := {name: result for name, result in results.items() if isinstance(result, str)}:
        raise Incomplete(written, failures)
    return written


def _export_table(store: Store, destination: Destination, format: str, run: Run) -> list[Path]:
    from ebem_dist.exports import tables

    images = store.kind == "images"
    target = destination.path(f"{'table' if images else 'labels'}.{format}")
    parts = tables.image_parts(store) if images else tables.point_parts(store)
    if format == "csv":
        parts = [partial(tables.csv_bytes, part, not index) for index, part in enumerate(parts)]
    with destination.writing(target) as draft, closing(run(parts, "parts")) as results:
        (tables.write_csv if format == "csv" else tables.write_parquet)(draft, results)
    return [target]


def _in_order(
    tasks: Sequence[Callable[[], Any]], unit: str, workers: int, bars: bool
) -> Generator[Any, None, None]:
    """The tasks' results. Unlike `Executor.map`, it runs only a few ahead of their reader."""
    from ebem_dist.engine.monitor.progress import Progress

    progress = Progress(bars)
    ahead: deque[Future[Any]] = deque()
    with progress.stage("Exporting", len(tasks), unit), ThreadPoolExecutor(workers) as pool:
        for done in range(len(tasks)):
            ahead += map(pool.submit, tasks[done + len(ahead) : done + workers + 1])
            yield ahead.popleft().result()
            progress.update(done=done + 1)
