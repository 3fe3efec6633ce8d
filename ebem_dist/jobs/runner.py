"""Executes a plan on a store that it holds: open, fit, label and publish."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

from ebem_dist.engine.monitor.progress import Progress, log
from ebem_dist.engine.shards import Piece, Unreadable, batched
from ebem_dist.engine.tasks import Crash, Engine
from ebem_dist.errors import InputCrashed, InputError
from ebem_dist.jobs.failures import failure
from ebem_dist.jobs.fitting import Checkpoint
from ebem_dist.jobs.kind import Writer
from ebem_dist.jobs.ledger import Ledger, RunRecord
from ebem_dist.jobs.plan import RunPlan, open_inputs, prepare
from ebem_dist.model.legend import legend_of, renumbered
from ebem_dist.model.record import FittedModel
from ebem_dist.settings import IMAGES
from ebem_dist.store.folder import METADATA, Folder, StoreError
from ebem_dist.store.model_schema import from_bundle, to_bundle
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


def _write(pieces: Sequence[Piece], writer: Writer, generation: Folder) -> list[Record]:
    if generation.read(METADATA) is None:  # Its labels would go to a disk that nobody reads.
        raise StoreError(
            f"A worker cannot see {generation}. Choose an output on storage that all nodes share."
        )
    return writer(pieces)


class Runner:
    def __init__(
        self,
        plan: RunPlan,
        root: Root,
        record: RunRecord,
        progress: Progress,
        start_engine: Callable[[bool], Engine],
    ) -> None:
        """`start_engine` is told whether worker processes would be better than threads."""
        self._plan, self._kind, self._root, self._record = plan, plan.kind, root, record
        self._progress, self._start_engine = progress, start_engine
        self._unit = "images" if plan.job.kind == IMAGES else "files"
        self._ledger = Ledger(plan.entries, plan.kind.fingerprint)
        self._after_crash = root.lease is not None and root.lease.after_crash
        self._inputs: dict[str, Any] = {}

    def run(self) -> dict[str, Any]:
        """Returns the run's record, which is stored even if the run fails."""
        try:
            self._execute()
        except BaseException as error:
            with suppress(StoreError):
                self._write_record(str(error) or type(error).__name__)
            raise
        return self._write_record(None)

    @cached_property
    def _engine(self) -> Engine:
        plan = self._plan
        load = len(plan.changes.todo) * (1 if self._kind.shares_model else 20)
        # A run that died may have been killed by a decoder, which only a process contains.
        earlier = filter(None, (plan.resumed, plan.previous))
        crashed = any(r.crashed for g in earlier for r in g.manifest.records.values())
        return self._start_engine(load >= _MANY_INPUTS or crashed or self._after_crash)

    def _execute(self) -> None:
        plan, todo = self._plan, self._plan.changes.todo
        if self._after_crash:
            log.warning("The last run on %s died. Going on from its work.", self._root.folder)
        generation = plan.resumed or self._root.begin(
            {"settings": plan.identity, "refits": plan.refits, **self._record.provenance()}
        )
        if not generation.is_ready or (todo and plan.job.labels):
            self._open()
            model = self._settle(generation)
        if plan.job.labels:
            prepare(generation, plan.changes, plan.settings.running.prune)
            if todo:
                self._label(generation, self._kind.writer(generation.folder, model))
            generation.sweep_packs()
            generation.manifest.compact()
        self._publish(generation)

    def _open(self) -> None:
        count, engine = len(self._plan.changes.todo), self._engine
        self._progress.update(inputs=count, inputs_unit=self._unit, **self._tally())
        with self._progress.stage("Opening", count, self._unit):
            self._inputs, failed = open_inputs(self._plan, engine)
        self._drop(failed)

    def _drop(self, failed: Iterable[Record]) -> None:
        for record in failed:
            self._inputs.pop(record.name, None)
            self._ledger.close(record)

    def _settle(self, generation: Generation) -> FittedModel | None:
        """The generation's model with its legend, made and stored first if need be."""
        model, previous, earlier = self._plan.model, self._plan.previous, generation.labels
        groups = self._plan.settings.labelling.group
        if model is None and self._kind.shares_model:
            model = self._fit(generation)
            if previous and (old := previous.model()):
                model = renumbered(model, from_bundle(old), previous.labels)
                same = previous.settings["labelling"].get("group") == list(groups)
                earlier = previous.labels if same else []
        elif not generation.is_ready and model is None and not self._inputs:
            raise self._nothing_usable()
        legend = legend_of(model, groups, earlier) if model else None
        if not generation.is_ready:
            labels = legend.labels if legend else []
            generation.settle(to_bundle(model) if model else None, labels, self._kind.branches())
        if previous is None:
            self._root.publish(generation)
        return model and replace(model, legend=legend)

    def _fit(self, generation: Generation) -> FittedModel:
        """An input that turns out to be unreadable is dropped, and the fit begins again."""
        while self._inputs:
            marks = version("ebem-dist") + "".join(map(self._ledger.mark, self._inputs))
            key = hashlib.sha256(marks.encode(errors="replace")).hexdigest()
            memo = Checkpoint(generation.folder / "checkpoint" / key[:16])
            try:
                return self._kind.fit(self._engine, list(self._inputs.values()), memo)
            except Unreadable as error:
                self._drop(failure(*item) for item in error.causes.items())
            except Crash:
                with self._progress.stage("Finding the crash"):
                    found = self._map("check", _read_all, self._pieces())
                    culprits = {record.name: record for records in found for record in records}
                if not culprits:
                    raise
                self._drop(culprits.values())
        raise self._nothing_usable()

    def _pieces(self) -> list[Piece]:
        return [piece for one in self._inputs.values() for piece in self._kind.pieces(one)]

    def _map(self, name: str, function: Any, pieces: list[Piece], *shared: Any) -> Any:
        size, most = self._kind.batch_limits()
        fair = sum(piece.size for piece in pieces) / (4 * self._engine.slots)
        batches = batched(pieces, min(size, max(fair, size / 32)), most)
        return self._engine.map(
            name, function, batches, lambda p: failure(p.name, InputCrashed()), *shared
        )

    def _label(self, generation: Generation, writer: Writer) -> None:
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

    def _publish(self, generation: Generation) -> None:
        """Make the new generation the current one. Refuse if nothing was labelled."""
        previous = self._plan.previous
        if previous is not None and previous.manifest.records:
            made, had = (
                {r.name for r in g.manifest.records.values() if r.location}
                for g in (generation, previous)
            )
            if not made:
                raise self._nothing_usable()
            if lost := had - made:
                self._kind.notes.append(
                    f"{len(lost):,} inputs with earlier labels have none now, such as {min(lost)}"
                )
        self._root.publish(generation)

    def _nothing_usable(self) -> InputError:
        causes = self._ledger.causes("failed", "pending", "empty")
        if not causes:
            return InputError("Every input is younger than --min-age. Run again later.")
        listed = "".join(f"\n  {name}: {cause}" for name, cause in list(causes.items())[:10])
        return InputError(f"No input could be used:{listed}")

    def _write_record(self, error: str | None) -> dict[str, Any]:
        changes, ledger = self._plan.changes, self._ledger
        counts = ledger.counts() | {
            "listed": len(self._plan.entries),
            "unchanged": changes.unchanged,
            "too_young": len(changes.young),
            "gone": len(changes.gone),
        }
        facts = {
            "counts": counts,
            "failures": ledger.causes("failed", "empty"),
            "alarm": changes.alarm,
        }
        return self._record.write(
            self._root, error, notes=self._kind.notes, seconds=self._progress.seconds, **facts
        )
