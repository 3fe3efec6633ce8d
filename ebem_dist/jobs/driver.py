"""The stages of one run on a store that it holds: compare, open, fit, label and publish."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from typing import Any

from ebem_dist.engine.monitor.progress import Progress, log
from ebem_dist.engine.shards import Piece, Unreadable, batched
from ebem_dist.engine.tasks import Crash, Engine
from ebem_dist.errors import EbemError, InputError
from ebem_dist.jobs.changes import Changes, compare, prepare
from ebem_dist.jobs.generations import Course
from ebem_dist.jobs.ledger import Ledger
from ebem_dist.jobs.run_record import RunRecord, RunSummary
from ebem_dist.jobs.settings import IMAGES
from ebem_dist.jobs.work import CRASHED, Checkpoint, Work, failure, open_all
from ebem_dist.model.legend import Legend, legend_of, renumbered
from ebem_dist.model.record import FittedModel
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.store.folder import METADATA, Folder, StoreError
from ebem_dist.store.records import Record
from ebem_dist.store.root import Generation, Root

_MANY_INPUTS = 2000
"""From here on, worker processes repay their start."""


def _read_all(pieces: Sequence[Piece]) -> list[Record]:
    for piece in pieces:
        with suppress(InputError):
            for _ in piece.read():
                continue
    return []


def _write(
    pieces: Sequence[Piece], writer: Callable[[Sequence[Piece]], list[Record]], generation: Folder
) -> list[Record]:
    if generation.read(METADATA) is None:  # Its labels would go to a disk that nobody reads.
        raise StoreError(
            f"A worker cannot see {generation}. Choose an output on storage that all nodes share."
        )
    return writer(pieces)


def _labelled(generation: Generation) -> set[str]:
    return {record.name for record in generation.manifest.records.values() if record.location}


class Driver:
    def __init__(
        self,
        record: RunRecord,
        root: Root,
        course: Course,
        work: Work[Any],
        entries: list[Entry],
        progress: Progress,
        start_engine: Callable[[bool], Engine],
    ) -> None:
        """`start_engine` is told whether worker processes would be better than threads."""
        job = record.job
        self._job, self._root, self._course, self._work = job, root, course, work
        self._entries, self._progress, self._start_engine = entries, progress, start_engine
        self._record = record
        self._changes, self._unit = Changes(), "images" if job.kind == IMAGES else "files"
        self._ledger = Ledger(entries, work.fingerprint)
        self._inputs: dict[str, Any] = {}

    @cached_property
    def _engine(self) -> Engine:
        settings = self._course.settings
        load = len(self._changes.todo) * (20 if settings.per_image or settings.regions else 1)
        # A run that died may have been killed by a decoder, which only a process contains.
        earlier = filter(None, (self._course.resumed, self._course.previous))
        crashed = any(r.cause == CRASHED for g in earlier for r in g.manifest.records.values())
        return self._start_engine(load >= _MANY_INPUTS or crashed or self._after_crash)

    @property
    def _after_crash(self) -> bool:
        return self._root.lease is not None and self._root.lease.after_crash

    def go(self) -> None:
        course, settings, work = self._course, self._course.settings, self._work
        if self._after_crash:
            log.warning("The last run on %s died. Going on from its work.", self._root.folder)
        if course.previous is not None:
            old = compare(
                course.previous.manifest.records, self._entries, work.fingerprint, settings
            )
            if old.alarm:
                raise EbemError(old.alarm)
        generation = course.resumed or self._root.begin(
            {"settings": course.identity, "refits": course.refits, **self._record.provenance()}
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

    def _open(self, fitted: FittedModel | None) -> None:
        todo, engine = self._changes.todo, self._engine
        step = max(1, min(512, len(todo) // (2 * engine.slots)))
        batches = (todo[start : start + step] for start in range(0, len(todo), step))
        found: dict[str, Any] = {}

        def crashed(entry: Entry) -> tuple[str, Any]:
            return entry.name, failure(entry.name, CRASHED)

        self._progress.update(inputs=len(todo), inputs_unit=self._unit, **self._tally())
        with self._progress.stage("Opening", len(todo), self._unit):
            for results in engine.map("open", open_all, batches, crashed, self._work.opener()):
                found.update(results)
                self._progress.update(done=len(found))
        self._inputs = {entry.name: found[entry.name] for entry in todo}
        self._drop({n: str(one.cause) for n, one in found.items() if isinstance(one, Record)})
        if self._inputs:
            self._drop(self._work.admit(engine, self._inputs, fitted))

    def _drop(self, causes: dict[str, str]) -> None:
        for name, cause in causes.items():
            del self._inputs[name]
            self._ledger.close(failure(name, cause))

    def _settle(
        self, generation: Generation, fitted: FittedModel | None
    ) -> tuple[FittedModel | None, Legend | None]:
        """The generation's model and legend, made and stored first if need be."""
        course, earlier = self._course, generation.labels
        if not generation.is_ready and fitted is None:
            fitted = self._fit(generation)
            if fitted and course.previous and (old := course.previous.model()):
                fitted = renumbered(fitted, FittedModel.from_bundle(old), course.previous.labels)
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

    def _fit(self, generation: Generation) -> FittedModel | None:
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
                for records in self._map("label", _write, pieces, writer, generation.folder):
                    ledger.add(records)
                    ledger.flush(generation.manifest, now=False)
                    done += len(records)
                    finished = len(self._inputs) - ledger.open
                    progress.update(done=done if parts else finished, **self._tally())
            finally:
                ledger.flush(generation.manifest)

    def _tally(self) -> dict[str, Any]:
        counts = self._ledger.counts()
        return {"inputs_done": counts["done"], "inputs_failed": counts["failed"]}

    def _replace(self, generation: Generation) -> None:
        """Results give way only to results."""
        previous = self._course.previous
        if previous is not None and previous.manifest.records:
            if not (made := _labelled(generation)):
                raise self._nothing_usable()
            if lost := _labelled(previous) - made:
                self._work.notes.append(
                    f"{len(lost):,} inputs with earlier labels have none now, such as {min(lost)}"
                )
        self._root.publish(generation)

    def _nothing_usable(self) -> InputError:
        causes = self._ledger.causes("failed", "pending", "empty")
        if not causes:
            return InputError("Every input is younger than --min-age. Run again later.")
        listed = "".join(f"\n  {name}: {cause}" for name, cause in list(causes.items())[:10])
        return InputError(f"No input could be used:{listed}")

    def record(self, error: str | None) -> dict[str, Any]:
        changes, ledger = self._changes, self._ledger
        counts = ledger.counts() | {
            "listed": len(self._entries),
            "unchanged": changes.unchanged,
            "too_young": len(changes.young),
            "gone": len(changes.gone),
        }
        outcome = RunSummary(
            counts, ledger.causes("failed", "empty"), self._work.notes, changes.alarm
        )
        return self._record.write(self._root, error, outcome, self._progress.seconds)
