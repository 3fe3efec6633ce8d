"""The driver of the fit, segment and label jobs."""

import hashlib
import platform
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from typing import Any

from dask.utils import parse_bytes
from distributed import Client

from ebem_dist.engine.cluster import Resources, start
from ebem_dist.engine.progress import Progress
from ebem_dist.engine.shards import Piece, Unreadable, batched
from ebem_dist.engine.tasks import Crash, Engine
from ebem_dist.errors import EbemError, InputError, UsageError
from ebem_dist.jobs.changes import Changes, compare, prepare
from ebem_dist.jobs.fitted import Fitted
from ebem_dist.jobs.generations import Course, choose
from ebem_dist.jobs.job import Job
from ebem_dist.jobs.ledger import Ledger
from ebem_dist.jobs.legend import Legend, check_groups, legend_of, renumbered
from ebem_dist.jobs.settings import IMAGES, Settings
from ebem_dist.jobs.work import CRASHED, Checkpoint, Work, failure, open_all
from ebem_dist.sources.entry import Entry
from ebem_dist.sources.files import redact
from ebem_dist.store.folder import Folder, StoreError
from ebem_dist.store.records import Record
from ebem_dist.store.root import Generation, Root

_MANY_INPUTS = 2000
"""From here on, worker processes repay their start."""


def prepare_work(job: Job, root: Root | None) -> tuple[Course, Work[Any], list[Entry]]:
    """Everything that can be settled without writing."""
    check_groups(job.settings.group)
    course = choose(root, job.settings, job.kind, job.labels)
    settings = course.settings
    if settings.per_image and any("=" in text for text in settings.group):
        raise UsageError("Named groups need one model for all images. Use --group auto or N.")
    if not job.labels and (settings.per_image or settings.regions):
        raise UsageError("ebem fit makes one model for all inputs. Use ebem segment for this.")
    if job.kind == IMAGES:
        from ebem_dist.jobs.images import Images as Kind
    else:
        from ebem_dist.jobs.points import Points as Kind  # type: ignore[assignment]
    work = Kind(settings, Folder.at(job.output))
    entries = work.entries(job.inputs)
    if not entries:
        what = "images" if job.kind == IMAGES else "point files"
        raise InputError(
            f"There are no {what} in {redact(', '.join(job.inputs))}. "
            "Check the path and any --include or --exclude patterns."
        )
    return course, work, entries


def run(
    job: Job,
    progress: Progress | None = None,
    client: Client | None = None,
    may_spawn: bool = False,
) -> dict[str, Any]:
    """Run a job, and return the record that it leaves in the store.

    Processes import the main module again, so they are used unasked only with `may_spawn`.
    """
    progress, folder = progress or Progress(), Folder.at(job.output)
    resources = resources_of(job.settings)
    before = Root.peek(folder, job.kind)
    prepared = prepare_work(job, before)
    with Root.writing(folder, job.kind) as root, ExitStack() as stack:
        assert root.lease is not None
        course = choose(root, job.settings, job.kind, job.labels)
        if course.identity != prepared[0].identity:
            prepared = prepare_work(job, root)
        _, work, entries = prepared

        def engine(inputs: int) -> Engine:
            # A run that died may have been killed by a decoder, which only a process contains.
            heavy = inputs * (1 + 9 * (course.settings.per_image or course.settings.regions))
            apart = may_spawn and (
                heavy >= _MANY_INPUTS or bool(root.lease and root.lease.after_crash)
            )
            chosen = apart if job.settings.processes is None else job.settings.processes
            return stack.enter_context(
                start(replace(resources, processes=chosen), progress, client)
            )

        this = _Run(job, root, course, work, entries, progress, engine)
        try:
            this.go()
        except BaseException as error:
            with suppress(StoreError):
                this.record(str(error) or type(error).__name__)
            raise
        finally:
            stack.close()
            (folder / "scratch").remove()
        return this.record(None)


def resources_of(settings: Settings) -> Resources:
    try:
        memory = parse_bytes(settings.memory) if settings.memory else None
    except ValueError:
        memory = 0
    if memory is not None and memory < 500e6:
        raise UsageError(f"--memory is {settings.memory!r}. Give 500MB or more, as in 2GB.")
    return Resources(
        workers=settings.workers,
        processes=bool(settings.processes),
        memory=memory,
        scheduler=settings.scheduler,
        cluster=settings.cluster,
        worker_timeout=settings.worker_timeout,
        dashboard=settings.dashboard,
        performance_report=settings.performance_report,
    )


def _read_all(pieces: Sequence[Piece]) -> list[Record]:
    for piece in pieces:
        with suppress(InputError):
            for _ in piece.read():
                continue
    return []


def _write(
    pieces: Sequence[Piece], writer: Callable[[Sequence[Piece]], list[Record]]
) -> list[Record]:
    return writer(pieces)


class _Run:
    def __init__(
        self,
        job: Job,
        root: Root,
        course: Course,
        work: Work[Any],
        entries: list[Entry],
        progress: Progress,
        start_engine: Callable[[int], Engine],
    ) -> None:
        self._job, self._root, self._course, self._work = job, root, course, work
        self._entries, self._progress, self._start_engine = entries, progress, start_engine
        self._started, self._clock = datetime.now(UTC), time.monotonic()
        self._changes, self._unit = Changes(), "images" if job.kind == IMAGES else "files"
        self._ledger = Ledger(entries, work.fingerprint)
        self._inputs: dict[str, Any] = {}

    @cached_property
    def _engine(self) -> Engine:
        return self._start_engine(len(self._changes.todo))

    def go(self) -> None:
        course, settings, work = self._course, self._course.settings, self._work
        if course.previous is not None:
            old = compare(
                course.previous.manifest.records, self._entries, work.fingerprint, settings
            )
            if old.alarm:
                raise EbemError(old.alarm)
        generation = course.resumed or self._root.begin(
            {"settings": course.identity, "refits": course.refits, **self._provenance()}
        )
        self._changes = compare(
            generation.manifest.records, self._entries, work.fingerprint, settings
        )
        if not generation.is_ready or (self._changes.todo and self._job.labels):
            fitted = course.model()
            self._open(fitted)
            fitted, legend = self._settle(generation, fitted)
        if self._job.labels:
            prepare(generation, self._changes, settings.prune)
            if self._changes.todo:
                self._label(generation, work.writer(generation.folder, fitted, legend))
            generation.sweep_packs()
            generation.manifest.compact()
        self._replace(generation)

    def _open(self, fitted: Fitted | None) -> None:
        todo, engine = self._changes.todo, self._engine
        step = max(1, min(512, len(todo) // (2 * engine.slots)))
        batches = (todo[start : start + step] for start in range(0, len(todo), step))
        found: dict[str, Any] = {}

        def crashed(entry: Entry) -> tuple[str, Any]:
            return entry.name, failure(entry.name, CRASHED)

        with self._progress.stage("Opening", len(todo), self._unit):
            for results in engine.map("open", open_all, batches, crashed, self._work.opener()):
                found.update(results)
                self._progress.update(done=len(found))
        self._inputs = {entry.name: found[entry.name] for entry in todo}
        self._drop({n: str(one.cause) for n, one in found.items() if isinstance(one, Record)})
        if self._inputs:
            self._drop(self._work.admit(self._inputs, fitted))

    def _drop(self, causes: dict[str, str]) -> None:
        for name, cause in causes.items():
            del self._inputs[name]
            self._ledger.close(failure(name, cause))

    def _settle(
        self, generation: Generation, fitted: Fitted | None
    ) -> tuple[Fitted | None, Legend | None]:
        """The generation's model and legend, made and stored first if need be."""
        course, earlier = self._course, generation.labels
        if not generation.is_ready and fitted is None:
            fitted = self._fit(generation)
            if fitted and course.previous and (old := course.previous.model()):
                fitted = renumbered(fitted, Fitted.from_bundle(old), course.previous.labels)
                same = course.previous.settings["labelling"].get("group") == list(
                    course.settings.group
                )
                earlier = course.previous.labels if same else []
        legend = legend_of(fitted, course.settings.group, earlier) if fitted else None
        if not generation.is_ready:
            labels = legend.labels if legend else []
            generation.settle(fitted.to_bundle() if fitted else None, labels, self._work.branches())
        if course.previous is None:
            self._root.publish(generation)
        return fitted, legend

    def _fit(self, generation: Generation) -> Fitted | None:
        while self._inputs:
            marks = "".join(self._ledger.mark(name) for name in self._inputs)
            key = hashlib.sha256(
                f"{version('ebem-dist')}{marks}".encode(errors="replace")
            ).hexdigest()
            memo = Checkpoint(generation.folder / "checkpoint" / key[:16])
            try:
                return self._work.fit(self._engine, list(self._inputs.values()), memo)
            except Unreadable as error:
                self._drop(error.causes)
            except Crash:
                if not (culprits := self._find_crashes()):
                    raise
                self._drop(culprits)
        raise self._nothing_usable()

    def _find_crashes(self) -> dict[str, str]:
        with self._progress.stage("Finding the crash"):
            found = self._map("check", _read_all, self._pieces())
            return {record.name: CRASHED for records in found for record in records}

    def _pieces(self) -> list[Piece]:
        return [piece for one in self._inputs.values() for piece in self._work.pieces(one)]

    def _map(self, name: str, function: Any, pieces: list[Piece], *shared: Any) -> Any:
        size, most = self._work.batch_limits()
        fair = sum(piece.size for piece in pieces) / (4 * self._engine.slots)
        batches = batched(pieces, min(size, max(fair, size / 32)), most)
        return self._engine.map(
            name, function, batches, lambda p: failure(p.name, CRASHED), *shared
        )

    def _label(self, generation: Generation, writer: Any) -> None:
        pieces, progress, ledger = self._pieces(), self._progress, self._ledger
        ledger.expect(Counter(piece.name for piece in pieces))
        # One huge input would show no progress if whole inputs were counted.
        parts = len(pieces) > 2 * len(self._inputs)
        total, done = len(pieces) if parts else len(self._inputs), 0
        with progress.stage("Labelling", total, "parts" if parts else self._unit):
            try:
                for records in self._map("label", _write, pieces, writer):
                    ledger.add(records)
                    ledger.flush(generation.manifest, now=False)
                    done += len(records)
                    finished = len(self._inputs) - ledger.open
                    progress.update(done=done if parts else finished, inputs_done=finished)
            finally:
                ledger.flush(generation.manifest)

    def _replace(self, generation: Generation) -> None:
        """Results give way only to results."""
        previous = self._course.previous
        made = (record.status == "done" for record in generation.manifest.records.values())
        if previous is not None and previous.manifest.records and not any(made):
            raise self._nothing_usable()
        self._root.publish(generation)

    def _nothing_usable(self) -> InputError:
        causes = self._ledger.causes("failed", "pending", "empty")
        if not causes:
            return InputError("Every input is younger than --min-age. Run again later.")
        listed = "".join(f"\n  {name}: {cause}" for name, cause in list(causes.items())[:10])
        return InputError(f"No input could be used:{listed}")

    def _provenance(self) -> dict[str, Any]:
        packages = ("ebem-dist", "dask", "numba", "numpy", "zarr")
        return {
            "inputs": [redact(text) for text in self._job.inputs],
            "versions": {name: version(name) for name in packages}
            | {"python": platform.python_version()},
            "started": self._started.isoformat(timespec="seconds"),
        }

    def record(self, error: str | None) -> dict[str, Any]:
        changes, ledger = self._changes, self._ledger
        settings = self._job.settings.chosen()
        record = self._provenance() | {
            "command": self._job.command,
            "settings": {k: redact(v) if isinstance(v, str) else v for k, v in settings.items()},
            "error": error and redact(error),
            "alarm": changes.alarm,
            "notes": self._work.notes,
            "counts": ledger.counts()
            | {
                "listed": len(self._entries),
                "unchanged": len(self._entries) - len(changes.todo) - len(changes.young),
                "too_young": len(changes.young),
                "gone": len(changes.gone),
            },
            "failures": dict(list(ledger.causes("failed", "empty").items())[:1000]),
            "seconds": self._progress.seconds | {"all": round(time.monotonic() - self._clock, 3)},
        }
        self._root.record_run(f"{self._started:%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:6]}", record)
        return record
