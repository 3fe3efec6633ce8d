"""Running an export: the checks, the threads, and the inputs that fail."""

import os
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ebem_dist.display.text import counted
from ebem_dist.engine.monitor.progress import Progress
from ebem_dist.errors import EbemError, UsageError
from ebem_dist.exports import EXPORTS, FORMATS
from ebem_dist.exports.destination import Destination, local_path
from ebem_dist.result import Store, damaged, open_store

_LISTED = 20
_MOST_WORKERS = 8
"""By default, since each holds a block of pixels or rows."""


class Incomplete(EbemError):
    """Some inputs could not be exported. All the others were."""

    def __init__(self, written: list[Path], failures: dict[str, str]) -> None:
        self.written, self.failures = written, failures
        lines = [f"\n  {name}: {cause}" for name, cause in list(failures.items())[:_LISTED]]
        if len(failures) > _LISTED:
            lines.append(f"\n  and {len(failures) - _LISTED:,} more")
        super().__init__(
            f"{counted(len(failures), 'input')} could not be exported:{''.join(lines)}"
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

    `format` is one of those that `ebem export --help` lists; by default png for images and csv
    for points. Only files of earlier exports are replaced, or removed if their input has left the
    store. If some inputs fail, the rest are written and then `Incomplete` is raised.
    """
    from dask.system import CPU_COUNT

    store = open_store(store)
    format = format or ("png" if store.kind == "images" else "csv")
    place, suited = store.root.folder, [one.name for one in EXPORTS if store.kind in one.kinds]
    if format not in FORMATS:
        raise UsageError(f"The format is {format!r}. Give one of {', '.join(FORMATS)}.")
    if not store.names:
        raise UsageError(f"{place} holds no labels. Make some with ebem segment or ebem label.")
    if format not in suited:
        raise UsageError(
            f"{place} holds {store.kind}, with no {format}. Use {' or '.join(suited)}."
        )
    if local_path(folder).resolve().is_relative_to(place.url):
        raise UsageError(f"{folder} is inside the store. Choose a folder outside it.")
    destination = Destination(folder, owner=f"{store.url} {format}")
    job = Export(store, destination, format, workers or min(CPU_COUNT, _MOST_WORKERS), progress)
    written = list(resolve_name(f"{__package__}.{FORMATS[format].writer}")(job))
    destination.remove_stale()
    return written


@dataclass(frozen=True)
class Export:
    """What a format's writer is given."""

    store: Store
    destination: Destination
    format: str
    workers: int
    show_progress: bool

    def each_input(self, write: Callable[["Export", str], Path]) -> list[Path]:
        """Call `write(self, name)` for every input. One that fails does not stop the others."""

        def attempt(name: str) -> Path | str:
            try:
                return write(self, name)
            except Exception as error:  # A damaged chunk raises whatever its codec does.
                return str(error) if isinstance(error, EbemError) else damaged(self.store, error)

        tasks = [partial(attempt, name) for name in self.store.names]
        results = dict(zip(self.store.names, self.in_order(tasks, "files"), strict=True))
        written = [result for result in results.values() if isinstance(result, Path)]
        if failures := {name: cause for name, cause in results.items() if isinstance(cause, str)}:
            raise Incomplete(written, failures)
        return written

    def in_order(self, tasks: Sequence[Callable[[], Any]], unit: str) -> Generator[Any, None, None]:
        """The tasks' results. Unlike `Executor.map`, it runs only a few ahead of their reader."""
        progress = Progress(self.show_progress)
        ahead: deque[Future[Any]] = deque()
        with (
            progress.stage("Exporting", len(tasks), unit),
            ThreadPoolExecutor(self.workers) as pool,
        ):
            for done in range(len(tasks)):
                ahead += map(pool.submit, tasks[done + len(ahead) : done + self.workers + 1])
                yield ahead.popleft().result()
                progress.update(done=done + 1)
