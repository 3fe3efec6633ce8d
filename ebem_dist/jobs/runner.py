"""Executes a plan on a store that it holds: open, fit, label, publish, measure and prune."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from importlib.metadata import version
from itertools import chain, count, islice, zip_longest
from pkgutil import resolve_name
from typing import Any

from ebem_dist.engine.clusters.start import LazyCluster
from ebem_dist.engine.monitor.progress import Progress, log
from ebem_dist.engine.shards import Piece, Unreadable, batched
from ebem_dist.engine.tasks import Crash, Engine
from ebem_dist.errors import InputCrashed, InputError, UsageError
from ebem_dist.jobs.failures import failure
from ebem_dist.jobs.fitting import Checkpoint
from ebem_dist.jobs.kind import Writer
from ebem_dist.jobs.ledger import Ledger
from ebem_dist.jobs.plan import Action, RunPlan, open_inputs
from ebem_dist.jobs.run_record import MOST_LISTED, UNFINISHED, RunRecord
from ebem_dist.jobs.stages import STAGES, Labelled
from ebem_dist.jobs.succession import succeed
from ebem_dist.model.drift import Baseline, angles
from ebem_dist.model.record import FittedModel
from ebem_dist.settings import IMAGES
from ebem_dist.store.folder import StoreError
from ebem_dist.store.lease import Claim
from ebem_dist.store.pruning import prune
from ebem_dist.store.records import Record
from ebem_dist.store.results import Edits
from ebem_dist.store.root import Generation, Root

_MANY_INPUTS = 2000
"""From here on, worker processes repay their start."""


def _read_all(pieces: Sequence[Piece]) -> list[Record]:
    for piece in pieces:
        with suppress(InputError):
            for _ in piece.read():
                continue
    return []


def _write(pieces: Sequence[Piece], writer: Writer, claim: Claim) -> list[Record]:
    claim.check()
    return writer(pieces)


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
        self._ledger = Ledger(plan.changes.todo, plan.kind.fingerprint)
        self._inputs: dict[str, Any] = {}
        self._drift_before_update: dict[str, str] = {}
        progress.failures = self._ledger.first_failures

    def run(self) -> dict[str, Any]:
        """Returns the run's record, which is stored even if the run fails."""
        self._record.write(self._root, UNFINISHED, action=self._plan.action)
        try:
            self._execute()
        except BaseException as error:
            with suppress(StoreError):
                if isinstance(error, InputError | UsageError):  # Running it again would not help.
                    self._root.abandon()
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
        crashed = any(record.crashed for record in plan.manifest.records.values())
        if load >= _MANY_INPUTS or crashed or self._lease.after_crash:
            self._cluster.prefer_processes()
        generation = self._generation()
        self._ledger.generation = generation.name
        fits = not generation.is_ready and self._kind.shares_model and plan.action != Action.RELABEL
        stages = {"Opening": True, "Fitting": fits, "Labelling": labels}
        self._progress.planned = [name for name, planned in stages.items() if planned]
        if not generation.is_ready or (plan.changes.todo and labels):
            self._open()
        if not generation.is_ready:
            self._settle(generation)
        if plan.current is None:  # With no earlier results to keep whole, readers may look on.
            root.publish()
        if labels:
            root.append(plan.changes.rows + self._ledger.pending())
            if plan.changes.todo:
                self._label(generation)
        self._publish(generation)
        if labels:
            self._finish()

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

    def _open(self) -> None:
        total, engine = len(self._plan.changes.todo), self._engine
        self._progress.update(inputs=total, inputs_unit=self._unit, **self._tally())
        with self._progress.stage("Opening", total, self._unit):
            opened = open_inputs(self._plan, engine, self._cluster.most_task_memory)
        self._inputs, self._ledger.digests = opened.inputs, opened.digests
        self._drop(opened.failed)
        self._cluster.make_room(max(map(self._kind.task_memory, self._inputs.values()), default=0))

    def _drop(self, failed: Iterable[Record]) -> None:
        for record in failed:
            self._inputs.pop(record.name, None)
            self._ledger.close(record)
        self._progress.update(**self._tally())

    def _settle(self, generation: Generation) -> None:
        """Make the generation's model with its legend, and store it."""
        plan, model = self._plan, self._plan.model
        if not self._inputs and plan.action != Action.UPDATE:
            raise self._nothing_usable()
        if plan.action == Action.UPDATE:
            from ebem_dist.jobs.updating import update

            assert plan.current is not None
            with self._progress.stage("Fitting"):
                successor = update(
                    plan.current, self._root.manifest, self._pieces(self._inputs), self._map
                )
            self._drift_before_update = successor.drifting
        else:
            if model is None and self._kind.shares_model:
                model = self._fit(generation)
            successor = succeed(
                model, plan.settings, plan.current, refitted=plan.action == Action.FIT
            )
        self._kind.notes += successor.notes
        generation.settle(successor.model, self._kind.branches(), **successor.attributes)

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
                    found = self._map("check", _read_all, self._pieces(self._inputs))
                    culprits = {record.name: record for records in found for record in records}
                if not culprits:
                    raise
                self._drop(culprits.values())
        raise self._nothing_usable()

    def _pieces(self, names: Iterable[str]) -> list[Piece]:
        return [piece for name in names for piece in self._kind.pieces(self._inputs[name])]

    def _map(self, name: str, function: Any, pieces: list[Piece], *shared: Any) -> Any:
        size, most = self._kind.batch_limits()
        fair = sum(piece.size for piece in pieces) / (4 * self._engine.slots)
        batches = batched(pieces, min(size, max(fair, size / 32)), most)
        return self._engine.map(
            name, function, batches, lambda p: failure(p.name, InputCrashed()), *shared
        )

    def _label(self, generation: Generation) -> None:
        progress, ledger = self._progress, self._ledger
        work = {
            revision: self._pieces(names) for revision, names in self._revisions(generation).items()
        }
        ledger.expect(
            awaited := Counter(piece.name for pieces in work.values() for piece in pieces)
        )
        ledger.drift = self._drift_rule(generation)
        # One huge input would show no progress if whole inputs were counted.
        by_parts, done = awaited.total() > 2 * len(self._inputs), 0
        total = awaited.total() if by_parts else len(self._inputs)
        with progress.stage("Labelling", total, "parts" if by_parts else self._unit):
            try:
                for revision, pieces in work.items():
                    writer = self._kind.writer(generation.prepare(revision), generation.model)
                    for records in self._map("label", _write, pieces, writer, self._lease.claim):
                        ledger.add(records, revision)
                        ledger.flush(self._root, now=False)
                        done += len(records)
                        progress.update(
                            done=done if by_parts else total - len(awaited), **self._tally()
                        )
            finally:
                ledger.flush(self._root)
        done_now = [record for record in ledger.closed if record.status == "done"]
        if generation.attributes.get("has_baseline"):
            baseline = Baseline(**generation.attributes["baseline"])
            if cause := baseline.shift([angles(r.counts, r.unexplained) for r in done_now]):
                ledger.flag_all(cause)
                ledger.flush(self._root)

    def _revisions(self, generation: Generation) -> dict[str, list[str]]:
        """The inputs by the folder to write them to, so that none overwrites a result.

        Names that differ only in case are one name on some file systems.
        """
        rows = self._plan.manifest.rows()
        taken = {
            ("", r.name.casefold()) for r in rows if r.location and r.folder == generation.name
        }
        run, found = f"r{len(self._root.run_names())}", defaultdict(list)
        for name in self._inputs:
            choices = chain(["", run], (f"{run}-{n}" for n in count(2)))
            revision = next(one for one in choices if (one, name.casefold()) not in taken)
            taken.add((revision, name.casefold()))
            found[revision].append(name)
        return found

    def _drift_rule(self, generation: Generation) -> Callable[[Record], str | None]:
        baseline, before = (
            Baseline(**generation.attributes.get("baseline", {})),
            self._plan.manifest.records,
        )
        named = Edits.of(self._root, generation.name)
        baseline = replace(
            baseline, unnamed=[n for n in baseline.unnamed if n not in named.names | named.joins]
        )
        if not generation.attributes.get("has_baseline"):  # These inputs are to show what is usual.
            baseline = Baseline(unnamed=baseline.unnamed)
        relabels = self._plan.action == Action.RELABEL

        def drift(record: Record) -> str | None:
            earlier = before[record.name].drift if relabels and record.name in before else None
            return baseline.drift(record.counts, record.unexplained) or earlier

        return drift if generation.labels else lambda _: None

    def _tally(self) -> dict[str, Any]:
        counts = self._ledger.counts
        return {"inputs_done": counts["done"], "inputs_failed": counts["failed"]}

    def _publish(self, generation: Generation) -> None:
        """Make the new generation the current one. Refuse if it would replace labels by none."""
        plan, root = self._plan, self._root
        if generation.attributes.get("has_baseline") or not plan.job.labels:
            return root.publish()
        records = (plan.manifest.records | {r.name: r for r in self._ledger.closed}).values()
        made = [r for r in records if r.generation == generation.name and r.location]
        if not made and plan.action in (Action.FIT, Action.RELABEL) and root.state["building"]:
            raise self._nothing_usable()
        if made:
            usual = (angles(r.counts, r.unexplained) for r in made if not r.drifts)
            noise = next((one.number for one in generation.labels if not one.components), 0)
            baseline = Baseline(**generation.attributes.get("baseline", {}) | {"noise": noise})
            generation.change(
                baseline=asdict(baseline.including(usual if generation.labels else ())),
                has_baseline=True,
            )
        return root.publish()

    def _finish(self) -> None:
        plan, root = self._plan, self._root
        entries = {entry.name: entry for entry in plan.changes.listed}
        labelled = Labelled(root, plan.settings, self._kind, entries, lambda: self._engine)
        for setting, stage in STAGES.items():
            if plan.settings.values()[setting]:
                resolve_name(stage)(labelled)
        if plan.settings.running.prune and not plan.changes.alarm:
            prune(root, plan.changes.prunable)
        else:
            root.compact()
        if plan.action in (Action.FIT, Action.RELABEL):
            left = [
                r.name
                for r in root.manifest.records.values()
                if r.location and r.generation != root.state["current"]
            ]
            if left:
                self._kind.notes.append(
                    f"{len(left):,} inputs could not be read again, such as {min(left)}, and keep "
                    "their earlier labels with the legend that those had."
                )

    def _nothing_usable(self) -> InputError:
        causes = self._ledger.causes("failed", "pending", "empty", "skipped")
        if not causes:
            return InputError("Every input is younger than --min-age. Run again later.")
        listed = "".join(f"\n  {name}: {cause}" for name, cause in islice(causes.items(), 10))
        return InputError(f"No input could be used:{listed}")

    def _write_record(self, error: str | None) -> dict[str, Any]:
        changes, ledger, notes = self._plan.changes, self._ledger, self._kind.notes
        drifting = self._drift_before_update | {r.name: r.drift for r in ledger.closed if r.drift}
        if skipped := ledger.causes("skipped"):
            name, cause = next(iter(skipped.items()))
            notes.append(f"{len(skipped):,} files were passed over, such as {name}: {cause}")
        listing = {"listed": len(changes.listed), "unchanged": changes.unchanged}
        listing |= {"too_young": len(changes.young), "gone": len(changes.gone)}
        return self._record.write(
            self._root,
            error,
            action=self._plan.action,
            generation=ledger.generation,
            counts=ledger.counts | listing | {"drift": len(drifting)},
            totals=list(map(sum, zip_longest(*(r.counts for r in ledger.closed), fillvalue=0))),
            failures=dict(islice(ledger.causes("failed", "empty").items(), MOST_LISTED)),
            drifting=dict(islice(drifting.items(), MOST_LISTED)),
            notes=notes,
            alarm=changes.alarm,
            seconds=self._progress.seconds,
        )
