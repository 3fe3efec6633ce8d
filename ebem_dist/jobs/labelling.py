"""The labelling stage: tasks write their own chunks, and the driver commits their records."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.columns import keys
from ebem_dist.engine.clusters.start import LazyCluster
from ebem_dist.engine.resources import TASK
from ebem_dist.engine.shards import Piece, batched
from ebem_dist.engine.tasks import Engine
from ebem_dist.errors import InputCrashed
from ebem_dist.jobs import bulk
from ebem_dist.jobs.failures import failure
from ebem_dist.jobs.kind import InputKind, Writer
from ebem_dist.jobs.ledger import Ledger, Outcomes, Recorder
from ebem_dist.jobs.opening import open_inputs
from ebem_dist.model.record import FittedModel
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.listing.listing import Listing
from ebem_dist.store.lease import Claim
from ebem_dist.store.manifest import Manifest
from ebem_dist.store.records import Record
from ebem_dist.store.root import Generation, Root


def map_pieces(
    engine: Engine,
    kind: InputKind[Any],
    name: str,
    function: Any,
    pieces: Sequence[Piece],
    *shared: Any,
) -> Iterator[list[Any]]:
    """`Engine.map` over batches of pieces, of which there are enough to keep all workers busy."""
    size, most = kind.batch_limits()
    fair = sum(piece.size for piece in pieces) / (4 * engine.slots)
    batches = batched(pieces, min(size, max(fair, size / 32)), most)
    return engine.map(name, function, batches, lambda p: failure(p.name, InputCrashed()), *shared)


@dataclass
class Labelling:
    root: Root
    generation: Generation
    kind: InputKind[Any]
    cluster: LazyCluster
    ledger: Ledger
    recorder: Recorder

    def run(self, inputs: dict[str, Any], unopened: Listing, before: Manifest, unit: str) -> None:
        """Label inputs that are open, by name, and those that the workers are to open."""
        progress, ledger = self.cluster.engine.progress, self.ledger
        uses = self._earlier_uses(list(inputs), unopened, before)
        by_name, run = dict(zip(inputs, uses, strict=False)), f"r{len(self.root.run_names())}"
        pieces = [piece for one in inputs.values() for piece in self.kind.pieces(one)]
        # One huge input would show no progress if whole inputs were counted.
        by_parts = len(pieces) > 2 * len(inputs) and not unopened
        total, done = len(pieces) if by_parts else len(inputs) + len(unopened), 0
        with progress.stage("Labelling", total, "parts" if by_parts else unit):
            try:
                for count in np.unique(uses):
                    # What would overwrite a result goes to a folder in which it does not.
                    revision = {0: "", 1: run}.get(count, f"{run}-{count}")
                    entries = unopened.where(uses[len(inputs) :] == count)
                    own = [piece for piece in pieces if by_name[piece.name] == count]
                    for parts, finished in self._label(own, entries, revision):
                        done += parts if by_parts else finished
                        ledger.flush(self.root, now=False)
                        ledger.show(progress, done=done)
            finally:
                ledger.flush(self.root)

    def _label(
        self, pieces: list[Piece], entries: Listing, revision: str
    ) -> Iterator[tuple[int, int]]:
        """Yields how many pieces, and how many whole inputs, each task has finished."""
        assert self.root.lease is not None
        kind, ledger, model = self.kind, self.ledger, self.generation.model
        recorder, claim = replace(self.recorder, revision=revision), self.root.lease.claim
        writer = self.kind.writer(self.generation.prepare(revision), model)
        large: list[Entry] = []
        if entries:
            task = _InBulk(kind, model, writer, recorder, claim)
            for [(outcomes, left)] in self.cluster.engine.map(
                "label", _in_bulk, bulk.batches(entries), task.crashed, task
            ):
                ledger.absorb(outcomes)
                large += left
                yield 0, outcomes.counts.total() - outcomes.counts["drift"]
        if large:
            opened = open_inputs(
                self.kind, large, model, self.cluster.engine, self.cluster.most_task_memory
            )
            ledger.entries |= {entry.name: (entry, opened.digests[entry.name]) for entry in large}
            ledger.close(opened.failed, recorder)
            self.cluster.make_room(max(map(kind.task_memory, opened.inputs.values()), default=0))
            pieces += [piece for one in opened.inputs.values() for piece in self.kind.pieces(one)]
        ledger.awaited = Counter(piece.name for piece in pieces)
        for records in map_pieces(
            self.cluster.engine, kind, "label", _write, pieces, writer, claim
        ):
            waiting = len(ledger.awaited)
            ledger.add(records, recorder)
            yield len(records), waiting - len(ledger.awaited)

    def _earlier_uses(self, opened: list[str], unopened: Listing, before: Manifest) -> Array:
        """For each input, how many results come before it under its name in this generation."""
        in_generation = partial(_stored_names, generation=self.generation.name)
        fields = ("name", "generation", "revision", "location")
        stored = before.scan(in_generation, fields, self.cluster.spread)
        own = [_folded(opened), unopened.column(lambda part: _folded(e.name for e in part))]
        names = np.concatenate([taken := np.unique(stored), *own])
        order = names.argsort(kind="stable")
        ordered, uses = names[order], np.empty(len(names), np.int32)
        uses[order] = np.arange(len(names)) - ordered.searchsorted(ordered)
        return uses[len(taken) :]


def _folded(names: Iterable[str]) -> Array:
    """Names that differ only in case are one name on some file systems."""
    # Half a key will do: a chance match only puts a result into another folder.
    return keys(map(str.casefold, names)).view(np.int64)[::2].copy()


def _stored_names(rows: Iterable[tuple[str, str, str, str | None]], generation: str) -> Array:
    """Those under which a generation's own branches hold a result, latest or not."""
    return _folded(n for n, own, revision, at in rows if at and own == generation and not revision)


def _write(pieces: Sequence[Piece], writer: Writer, claim: Claim) -> list[Record]:
    claim.check()
    return writer(pieces)


@dataclass(frozen=True)
class _InBulk:
    """All that a worker needs to take entries through to their rows of the manifest."""

    kind: InputKind[Any]
    model: FittedModel | None
    writer: Writer
    recorder: Recorder
    claim: Claim

    def crashed(self, own: Entry) -> tuple[Outcomes, list[Entry]]:
        return Outcomes.of([self.recorder.complete(failure(own.name, InputCrashed()), own, "")]), []


def _in_bulk(batch: Listing, task: _InBulk) -> list[tuple[Outcomes, list[Entry]]]:
    """The outcomes, and the entries that turn out too large to be labelled in one of many."""
    kind, entries = copy(task.kind), {entry.name: entry for entry in batch}
    kind.notes = []
    with bulk.reading_once(entries.values()):
        opened = open_inputs(kind, list(entries.values()), task.model, Engine(None), float("inf"))
        pieces: list[Piece] = []
        large, records = [], opened.failed
        for name, one in opened.inputs.items():
            if len(own := kind.pieces(one)) == 1 and kind.task_memory(one) <= TASK:
                pieces += own
            else:
                large.append(entries[name])
        for part in batched(pieces, *kind.batch_limits()):
            records += _write(part, task.writer, task.claim)
    whole = [task.recorder.complete(r, entries[r.name], opened.digests[r.name]) for r in records]
    return [(Outcomes.of(whole), large)]
