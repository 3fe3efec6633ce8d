"""Reading inputs' headers, for a run and for a dry run alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dask.utils import format_bytes

from ebem_dist.engine.tasks import Engine
from ebem_dist.errors import InputCrashed, InputError
from ebem_dist.jobs.failures import failure, steady
from ebem_dist.jobs.identity import digest
from ebem_dist.jobs.kind import InputKind
from ebem_dist.model.record import FittedModel
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.store.records import Record


@dataclass
class Opened:
    inputs: dict[str, Any]
    """The usable ones by name, in the order of the listing."""
    failed: list[Record]
    digests: dict[str, str]


def open_inputs(
    kind: InputKind[Any],
    todo: Sequence[Entry],
    model: FittedModel | None,
    engine: Engine,
    most_memory: float,
) -> Opened:
    """Open them, and settle their common format. `most_memory` is what one task can have."""
    found: dict[str, Any] = {}
    digests: dict[str, str] = {}
    step = max(1, min(512, len(todo) // (2 * engine.slots)))
    batches = (todo[start : start + step] for start in range(0, len(todo), step))
    for results in engine.map("open", _open_all, batches, _crashed, kind.opener()):
        for name, one, contents in results:
            found[name], digests[name] = one, contents
        engine.progress.update(done=len(found))
    for name, one in found.items():
        if not isinstance(one, Record) and (needed := kind.task_memory(one)) > most_memory:
            need, have = (format_bytes(int(size)) for size in (needed, most_memory))
            message = (
                f"it needs {need} at once, and the run has {have} "
                "for a task; allow more with --memory, or save it as a tiled TIFF or OME-Zarr"
            )
            found[name] = failure(name, InputError(message))
    failed = [one for one in found.values() if isinstance(one, Record)]
    inputs = {e.name: found[e.name] for e in todo if not isinstance(found[e.name], Record)}
    for name, error in (kind.admit(engine, inputs, model) if inputs else {}).items():
        del inputs[name]
        failed.append(failure(name, error))
    return Opened(inputs, failed, digests)


def _crashed(entry: Entry) -> tuple[str, Any, str]:
    return entry.name, failure(entry.name, InputCrashed()), ""


def _open_all(
    entries: Sequence[Entry], opener: Callable[[Entry], Any]
) -> list[tuple[str, Any, str]]:
    """Each name with its opened input, or the record of its failure, and its file's digest."""
    found = []
    for entry in entries:
        try:
            with steady(entry):
                one, contents = opener(entry), digest(entry)
        except Exception as error:
            one, contents = failure(entry.name, error), ""
        found.append((entry.name, one, contents))
    return found
