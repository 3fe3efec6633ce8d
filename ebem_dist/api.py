"""The jobs as Python functions. Their keywords are the settings in docs/settings.md."""

import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from ebem_dist import fs
from ebem_dist.engine.child import call_in_child
from ebem_dist.errors import EbemError, UsageError
from ebem_dist.jobs.job import COMMANDS, Job, Location
from ebem_dist.result import Store, open_store
from ebem_dist.settings import checked
from ebem_dist.store.folder import Folder, StoreError
from ebem_dist.store.results import Edits
from ebem_dist.store.root import Root
from ebem_dist.store.verification import Damage, find_damage, mend

_SHARED_SCHEMES = {"file", "http", "https", "s3", "gs", "gcs", "az", "abfs", "sftp", "tcp", "tls"}


def segment(inputs: Any, output: Location, **settings: Any) -> Store:
    """Fit one model to a collection of images, and store a label map for each.

    Pass `client=` to use a Dask client of your own, and `progress=True` for progress bars.
    """
    return _run("segment", inputs, output, settings)


def label(inputs: Any, output: Location, **settings: Any) -> Store:
    """Fit a model to point files, arrays or frames, and store a label for each row."""
    return _run("label", inputs, output, settings)


def fit(inputs: Any, output: Location, **settings: Any) -> Store:
    """Fit a model to images or point files, and store it alone."""
    return _run("fit", inputs, output, settings)


def _run(command: str, inputs: Any, output: Location, settings: dict[str, Any]) -> Store:
    from ebem_dist.in_memory import stage

    client, progress = settings.pop("client", None), settings.pop("progress", None)
    bars = sys.stderr.isatty() if progress is None else progress
    if kind := COMMANDS[command]:  # Arrays are copied into the store, so it must be one.
        Root.peek(Folder.at(output), kind)
    checked(settings)
    paths = stage(inputs, os.fspath(output), images=command == "segment", client=client)
    job = Job.of(command, paths, output, settings)
    if client is None and job.given.get("processes", True) and _can_leave_process(job):
        record = call_in_child(_run_job, job, bars, None, True)
    else:
        record = _run_job(job, bars, client, False)
    problems = [f"{name}: {cause}" for name, cause in list(record["failures"].items())[:3]]
    if problems:
        count = record["counts"]["failed"] + record["counts"]["empty"]
        warnings.warn(f"{count} inputs failed; see `failures`. {' '.join(problems)}", stacklevel=3)
    if record["alarm"]:
        warnings.warn(record["alarm"], stacklevel=3)
    if record["counts"]["drift"] and settings.get("fail_on_drift"):
        name, cause = next(iter(record["drifting"].items()))
        raise EbemError(
            f"{record['counts']['drift']:,} inputs drift, such as {name}: {cause}. All are labelled."
        )
    store = open_store(output)
    if staged := [
        path for path in paths if path.startswith(f"{fs.absolute(os.fspath(output))}/inputs/")
    ]:
        names = {store.record(name).paths[0]: name for name in store.names}
        store.given = [names[path] for path in map(fs.redact, staged) if path in names]
    return store


def _can_leave_process(job: Job) -> bool:
    """A file system that lives in this interpreter, such as memory://, is not there for a child."""
    texts = (*job.inputs, job.output, *(v for v in job.given.values() if isinstance(v, str)))
    schemes = {text.partition("://")[0] for text in texts if fs.is_url(text)}
    return os.name == "posix" and schemes <= _SHARED_SCHEMES


def _run_job(job: Job, bars: bool, client: Any, may_spawn: bool) -> dict[str, Any]:
    from ebem_dist.engine.monitor.progress import Progress
    from ebem_dist.jobs.run import run

    return run(job, Progress(bars), client, may_spawn)


def verify(store: Location) -> Damage:
    """Check every chunk of a store. `files` in the result says what is damaged.

    If the store can be written, what has a second copy is restored, and damaged results are marked
    for the next run to make again.
    """
    root = Root.open(Folder.at(store))
    if (damage := find_damage(root)).files:
        with suppress(StoreError), Root.writing(root.folder, root.kind) as held:
            if held.state == root.state:  # Otherwise a run has changed it during the check.
                mend(held, damage)
    return damage


def edit_classes(
    store: Location,
    names: Mapping[int, str] | None = None,
    joins: Sequence[Sequence[int]] = (),
    reset: bool = False,
) -> Store:
    """Name labels by number, and read each list in `joins` as its first label. Nothing is relabelled."""
    found = Root.open(Folder.at(store))
    with Root.writing(found.folder, found.kind) as root:
        generation = root.require_current()
        numbers, names = sorted(label.number for label in generation.labels), dict(names or {})
        if not numbers:
            raise UsageError(
                f"Each image in {root.folder} has labels of its own, so they cannot be named."
            )
        for number in {*names, *(number for own in joins for number in own)}.difference(numbers):
            raise UsageError(f"{root.folder} has no label {number}. Give some of {numbers}.")
        edits = Edits() if reset else Edits.of(root, generation.name)
        for own in joins:
            edits = edits.joining(own)
        edits = replace(
            edits, names=edits.names | {edits.joins.get(n, n): v for n, v in names.items()}
        )
        root.commit(edits=root.state["edits"] | {generation.attributes["numbering"]: asdict(edits)})
    return open_store(store)
