"""Executes a plan on a store that it holds: open, fit, label, publish, measure and prune."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from importlib.metadata import version
from itertools import chain, islice
from pkgutil import resolve_name
from statistics import median_high
from typing import Any

import numpy as np

from ebem_dist.columns import keys
from ebem_dist.engine.clusters.start import LazyCluster
from ebem_dist.engine.monitor.progress import Progress, log
from ebem_dist.engine.shards import Piece, Unreadable
from ebem_dist.engine.tasks import Crash, Engine
from ebem_dist.errors import InputCrashed, InputError, UsageError
from ebem_dist.jobs import bulk
from ebem_dist.jobs.changes import Fingerprint
from ebem_dist.jobs.failures import failure
from ebem_dist.jobs.fitting import Checkpoint
from ebem_dist.jobs.labelling import Labelling, map_pieces
from ebem_dist.jobs.ledger import MOST_LISTED, Ledger, Outcomes, Recorder
from ebem_dist.jobs.opening import open_inputs
from ebem_dist.jobs.plan import Action, RunPlan
from ebem_dist.jobs.run_record import UNFINISHED, RunRecord
from ebem_dist.jobs.stages import STAGES, Labelled
from ebem_dist.jobs.succession import succeed
from ebem_dist.model.drift import Baseline, angles
from ebem_dist.model.record import FittedModel
from ebem_dist.settings import IMAGES
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.listing.listing import Listing
from ebem_dist.store.folder import StoreError
from ebem_dist.store.pruning import prune
from ebem_dist.store.records import Record
from ebem_dist.store.results import Edits
from ebem_dist.store.root import Generation, Root
from ebem_dist.store.segments import Segment, to_lines

_MANY_INPUTS = 2000
"""From here on, worker processes repay their start."""


def _read_all(pieces: Sequence[Piece]) -> list[Record]:
    for piece in pieces:
        with suppress(InputError):
            for _ in piece.read():
                continue
    return []


def _read_unopened(entries: Listing, *how: Any) -> list[Entry]:
    _read_all([bulk.Unopened(entries, 0, *how)])
    return []


def _digest(entries: list[Entry], fingerprint: Fingerprint) -> str:
    return hashlib.sha256(keys((e.name, fingerprint(e)) for e in entries).data).hexdigest()


class Runner:
    def __init__(
        self,
        plan: RunPlan,
        root: Root,
        record: RunRecord,
        progress: Progress,
        cluster: LazyCluster,
    ) -> None:
        assert root.lease is not None
        self._plan, self._kind, self._root, self._record = plan, plan.kind, root, record
        self._progress, self._cluster, self._lease = progress, cluster, root.lease
        self._unit = "images" if plan.job.kind == IMAGES else "files"
        self._ledger = Ledger()
        self._recorder = Recorder(plan.kind.fingerprint, "")
        self._unopened = Listing()
        self._inputs: dict[str, Any] = {}
        self._drift_before_update: dict[str, str] = {}

    def run(self) -> dict[str, Any]:
        """Returns the run's record, which is stored even if the run fails."""
        self._record.write(self._root, UNFINISHED, action=self._plan.action.value)
        try:
            self._execute()
        except BaseException as error:
            with suppress(StoreError):
                if isinstance(error, InputError | UsageError):  # Running it again would not help.
                    self._root.abandon()
                plan = self._plan
                is_refused = isinstance(error, UsageError) and plan.action != Action.ADD
                if is_refused and plan.current and self._root.state["current"] == plan.current.name:
                    self._record.withdraw(self._root)
                else:
                    self._write_record(str(error) or type(error).__name__)
            raise
        return self._write_record(None)

    @property
    def _engine(self) -> Engine:
        return self._cluster.engine

    def _execute(self) -> None:
        plan, root, labels = self._plan, self._root, self._plan.job.labels
        if self._lease.after_crash:
            log.warning("The last run on %s died. Going on from its work.", root.folder)
        load = len(plan.changes.todo) * (1 if self._kind.shares_model else 20)
        # A run that died may have been killed by a decoder, which only a process contains.
        if load >= _MANY_INPUTS or plan.manifest.flags("crashed").any() or self._lease.after_crash:
            self._cluster.prefer_processes()
        else:
            self._cluster.suit_input_size(sum(entry.size for entry in plan.changes.todo))
        generation = self._generation()
        self._recorder = replace(self._recorder, generation=generation.name)
        fits = not generation.is_ready and self._kind.shares_model and plan.action != Action.RELABEL
        stages = {"Opening": True, "Fitting": fits, "Labelling": labels}
        self._progress.planned = [name for name, planned in stages.items() if planned]
        if not generation.is_ready or (plan.changes.todo and labels):
            self._open(fits)
        if not generation.is_ready:
            self._settle(generation)
        if plan.current is None:  # With no earlier results to keep whole, readers may look on.
            root.publish()
        if labels:
            pending = [*chain.from_iterable(plan.changes.todo.map(self._recorder.pending))]
            root.append(to_lines(plan.changes.rows), pending)
            if plan.changes.todo:
                self._label(generation)
        self._publish(generation)
        if labels:
            self._finish(pending)

    def _generation(self) -> Generation:
        """The generation to write to. The current one takes in settings that need no new labels."""
        plan = self._plan
        if plan.resumed is None:
            facts = {"action": plan.action, **plan.resolved.attributes, **self._record.provenance}
            return self._root.begin(facts)
        if plan.action == Action.ADD:
            self._root.abandon()
            if not plan.resolved.describes(plan.resumed):
                plan.resumed.change(**plan.resolved.attributes)
        return plan.resumed

    def _open(self, fits: bool) -> None:
        plan, engine = self._plan, self._engine
        self._progress.update(
            inputs=len(plan.changes.todo), inputs_unit=self._unit, inputs_done=0, inputs_failed=0
        )
        if plan.action != Action.UPDATE and self._kind.takes_bulk(fits):
            todo, self._unopened = bulk.split(plan.changes.todo)
        else:
            todo = list(plan.changes.todo)
        with self._progress.stage("Opening", len(todo), self._unit):
            opened = open_inputs(
                self._kind, todo, plan.model, engine, self._cluster.most_task_memory
            )
        self._inputs = opened.inputs
        self._ledger.entries = {entry.name: (entry, opened.digests[entry.name]) for entry in todo}
        self._drop(opened.failed)
        self._cluster.make_room(max(map(self._kind.task_memory, self._inputs.values()), default=0))

    def _drop(self, failed: Iterable[Record]) -> None:
        self._ledger.close(failed := list(failed), self._recorder)
        for record in failed:
            self._inputs.pop(record.name, None)
        self._ledger.show(self._progress)

    def _settle(self, generation: Generation) -> None:
        """Make the generation's model with its legend, and store it."""
        plan, model = self._plan, self._plan.model
        if not self._inputs and plan.action != Action.UPDATE:
            raise self._nothing_usable()
        if plan.action == Action.UPDATE:
            from ebem_dist.jobs.updating import update

            assert plan.current is not None
            with self._progress.stage("Fitting"):
                pieces = self._pieces(filter(self._brings_news, self._inputs))
                successor = update(plan.current, self._root.manifest, pieces, self._map)
            self._drift_before_update = successor.drifting
        else:
            if model is None and self._kind.shares_model:
                model = self._fit(generation)
            successor = succeed(
                model, plan.settings, plan.current, refitted=plan.action == Action.FIT
            )
        self._kind.notes += successor.notes
        if plan.action == Action.FIT and (edits := plan.resolved.given_edits):
            self._root.commit(edits=self._root.state["edits"] | {generation.name: edits})
        generation.settle(successor.model, self._kind.branches(), **successor.attributes)

    def _brings_news(self, name: str) -> bool:
        """False for a file that was only touched or copied, unless it has drift still to learn."""
        old, contents = self._plan.manifest.result(name), self._ledger.entries[name][1]
        return not (old and contents and old.digest == contents) or (old.drifts and not old.learnt)

    def _fit(self, generation: Generation) -> FittedModel:
        """An input that turns out to be unreadable is dropped, and the fit begins again."""
        self._engine.to_import += ["scipy.spatial", "pyarrow.parquet"]  # For classes and records.
        while self._inputs:
            inputs, key = list(self._inputs.values()), self._checkpoint_key()
            memo = Checkpoint(generation.folder / "checkpoint" / key)
            try:
                return self._kind.fit(self._engine, inputs, self._unopened_pieces(), memo)
            except Unreadable as error:
                self._drop(failure(*item) for item in error.causes.items())
            except Crash:
                with self._progress.stage("Finding the crash"):
                    found = self._map("check", _read_all, self._pieces(self._inputs))
                    culprits = {record.name: record for records in found for record in records}
                    among_many = self._find_crashes_in_bulk()
                if not culprits and not among_many:
                    raise
                self._drop([*culprits.values(), *among_many])
        raise self._nothing_usable()

    def _checkpoint_key(self) -> str:
        """A digest of the inputs as they are now, since a checkpoint holds for those alone."""
        opened = [self._ledger.entries[name][0] for name in self._inputs]
        fingerprint = self._kind.fingerprint
        parts = [_digest(opened, fingerprint), *self._unopened.map(_digest, fingerprint)]
        return hashlib.sha256(" ".join([version("ebem-dist"), *parts]).encode()).hexdigest()[:16]

    def _unopened_pieces(self) -> list[bulk.Unopened]:
        if not self._unopened:
            return []
        kind, usual = self._kind, median_high(piece.size for piece in self._pieces(self._inputs))
        batches = bulk.batches(self._unopened)
        return [bulk.Unopened(own, usual * len(own), kind.opener()) for own in batches]

    def _find_crashes_in_bulk(self) -> list[Record]:
        def crashed(entry: Entry) -> Entry:
            return entry

        batches, kind = bulk.batches(self._unopened), self._kind
        found = self._engine.map(
            "check", _read_unopened, batches, crashed, kind.opener(), kind.pieces
        )
        culprits = {entry.name: (entry, "") for part in found for entry in part}
        self._ledger.entries |= culprits
        self._unopened = self._unopened.where(
            self._unopened.column(
                lambda part: np.array([e.name not in culprits for e in part], bool)
            )
        )
        return [failure(name, InputCrashed()) for name in culprits]

    def _pieces(self, names: Iterable[str]) -> list[Piece]:
        return [piece for name in names for piece in self._kind.pieces(self._inputs[name])]

    def _map(self, name: str, function: Any, pieces: list[Piece], *shared: Any) -> Any:
        return map_pieces(self._engine, self._kind, name, function, pieces, *shared)

    def _label(self, generation: Generation) -> None:
        plan, ledger, known = self._plan, self._ledger, generation.attributes.get("baseline", {})
        relabels = plan.action == Action.RELABEL
        # The inputs of a fit or an update are not judged: they are to show what is usual.
        judges = relabels or generation.attributes.get("has_baseline")
        baseline = Baseline(**known) if judges else Baseline()
        edits = Edits.of(self._root, generation.name)
        unnamed = [n for n in known.get("unnamed", ()) if n not in edits.names | edits.joins]
        drifts = plan.manifest.fields("drift", "learnt") if relabels else ()
        recorder = replace(
            self._recorder,
            baseline=replace(baseline, unnamed=unnamed) if generation.labels else None,
            learnt=plan.action in (Action.FIT, Action.UPDATE) and not plan.resolved.given_model,
            known_drift={name: (cause, learnt) for name, cause, learnt in drifts if cause},
        )
        stage = Labelling(self._root, generation, self._kind, self._cluster, ledger, recorder)
        stage.run(self._inputs, self._unopened, plan.manifest, self._unit)
        if not relabels and (cause := baseline.shift(ledger.everything)):
            made = (self._root.manifest[entry.name] for entry in plan.changes.todo)
            flagged = [replace(r, drift=cause) for r in made if r.status == "done" and not r.drift]
            ledger.absorb(
                replace(
                    own := Outcomes.of(flagged),
                    counts=Counter(drift=own.counts["drift"]),
                    totals=(),
                )
            )
            ledger.flush(self._root)

    def _publish(self, generation: Generation) -> None:
        """Make the new generation the current one. Refuse if it would replace labels by none."""
        plan, root = self._plan, self._root
        if generation.attributes.get("has_baseline") or not plan.job.labels:
            return root.publish()
        usual, earlier = self._ledger.usual, plan.manifest
        if plan.resumed:  # Some results are from the run that was interrupted.
            own = {entry.name for entry in plan.changes.todo}
            rows = earlier.fields("generation", "location", "drift", "counts", "unexplained")
            shares = [
                angles(*rest)
                for n, g, at, drift, *rest in rows
                if g == generation.name and at and not drift and n not in own
            ]
            usual += Baseline.of(shares)
        if usual.inputs or self._ledger.counts["done"]:
            noise = next((one.number for one in generation.labels if not one.components), 0)
            known = Baseline(**generation.attributes.get("baseline", {}) | {"noise": noise})
            if plan.action == Action.RELABEL:  # It has gone over the known inputs again.
                known = known.first(0)
            generation.change(
                baseline=asdict(known + usual if generation.labels else known), has_baseline=True
            )
        elif plan.action in (Action.FIT, Action.RELABEL) and root.state["building"]:
            raise self._nothing_usable()
        return root.publish()

    def _finish(self, pending: list[Segment]) -> None:
        plan, root = self._plan, self._root
        for setting, stage in STAGES.items():
            if plan.settings.values()[setting]:
                resolve_name(stage)(
                    Labelled(
                        root, plan.settings, self._kind, plan.changes.listed, lambda: self._engine
                    )
                )
        if plan.settings.running.prune and not plan.changes.alarm:
            prune(root, plan.changes.prunable)
        else:
            root.compact(void=pending)
        if plan.action in (Action.FIT, Action.RELABEL):
            rows = root.manifest.fields("generation", "location") if plan.current else ()
            left = [name for name, own, at in rows if at and own != root.state["current"]]
            if left:
                self._kind.notes.append(
                    f"{len(left):,} inputs could not be read again, such as {min(left)}, and keep "
                    "their earlier labels with the legend that those had."
                )

    def _nothing_usable(self) -> InputError:
        causes = self._ledger.listed("failed", "pending", "empty", "skipped")
        if not causes:
            return InputError("Every input is younger than --min-age. Run again later.")
        listed = "".join(f"\n  {name}: {cause}" for name, cause in islice(causes.items(), 10))
        return InputError(f"No input could be used:{listed}")

    def _write_record(self, error: str | None) -> dict[str, Any]:
        changes, ledger, notes = self._plan.changes, self._ledger, self._kind.notes
        drifting = self._drift_before_update | ledger.listed("drift")
        if skipped := ledger.listed("skipped"):
            name, cause = next(iter(skipped.items()))
            notes.append(
                f"{ledger.counts['skipped']:,} files were passed over, such as {name}: {cause}"
            )
        listing = {"listed": len(changes.listed), "unchanged": changes.unchanged}
        listing |= {"too_young": changes.young, "gone": len(changes.gone)}
        return self._record.write(
            self._root,
            error,
            action=self._plan.action.value,
            generation=self._recorder.generation,
            counts=dict(ledger.counts)
            | listing
            | {"drift": max(len(drifting), ledger.counts["drift"])},
            totals=ledger.totals,
            failures=ledger.listed("failed", "empty"),
            drifting=dict(islice(drifting.items(), MOST_LISTED)),
            notes=notes,
            alarm=changes.alarm,
            seconds=self._progress.seconds,
        )
