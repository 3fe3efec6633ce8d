"""What a run will do, settled before anything is written. A run executes it; --dry-run prints it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np

from ebem_dist.columns import Spread, here
from ebem_dist.errors import EbemError, InputError, UsageError
from ebem_dist.fs import redact
from ebem_dist.jobs.changes import (
    Changes,
    Validity,
    alarm,
    are_young,
    compare,
    match,
    provably_gone,
    rows_of_gone,
)
from ebem_dist.jobs.identity import Unlisted, address, exists, identify, left_out, locate_unlisted
from ebem_dist.jobs.job import Job
from ebem_dist.jobs.kind import InputKind
from ebem_dist.jobs.stored_settings import Resolved, resolve
from ebem_dist.model.record import FittedModel
from ebem_dist.settings import IMAGES, Effect, Settings
from ebem_dist.settings.running import Running
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.listing.listing import Listing
from ebem_dist.store.folder import Damaged, Folder
from ebem_dist.store.manifest import Manifest
from ebem_dist.store.records import Record
from ebem_dist.store.root import Generation, Root, number_of


class Action(StrEnum):
    """All but ADD make a new generation."""

    ADD = "add"
    """Label new and changed inputs with the store's model."""
    FIT = "fit"
    """Fit a model, or take that of --model, and label all inputs."""
    RELABEL = "relabel"
    """Label all inputs again, with the same model and other labelling settings."""
    UPDATE = "update"
    """Continue the model on new and drifting inputs, and label those."""


@dataclass(frozen=True)
class RunPlan:
    job: Job
    resolved: Resolved
    action: Action
    kind: InputKind[Any]
    manifest: Manifest
    """With the records of the generation that is resumed."""
    changes: Changes
    current: Generation | None
    resumed: Generation | None
    """The generation to add to, unless a new one is to begin."""

    @property
    def settings(self) -> Settings:
        return self.resolved.settings

    @property
    def model(self) -> FittedModel | None:
        """The model to apply or to continue, if there is one already."""
        if self.resumed and self.resumed.is_ready:
            return self.resumed.model
        return (
            self.current.model
            if self.current and self.action != Action.FIT
            else self.resolved.given_model
        )


def plan_run(job: Job, root: Root | None, scratch: Folder, spread: Spread = here) -> RunPlan:
    current = root.current if root else None
    resolved, manifest = resolve(job, current), root.manifest if root else Manifest()
    settings, output = resolved.settings, Folder.at(job.output)
    action = _action(settings, current)
    kind = _input_kind(settings, output, scratch)
    if not kind.shares_model and (not job.labels or action == Action.UPDATE):
        asked = "--update continues" if job.labels else "ebem fit makes"
        raise UsageError(f"{asked} one model for all inputs. Use plain ebem segment for this.")
    if not job.labels and current:
        _check_fit_again(job, action, current, manifest)
    resumed = current if action == Action.ADD else None
    if root and (building := root.building) and _continues(building, action, resolved):
        with suppress(Damaged):
            manifest = Manifest([*manifest.segments, *root.segments("building_manifest")])
            resumed = building
    if not (entries := kind.entries(job.inputs, spread)):
        raise InputError(
            f"There are no {'images' if job.kind == IMAGES else 'point files'} in "
            f"{redact(', '.join(job.inputs))}. Check the path and any --include or --exclude patterns."
        )
    is_valid = _validity(action, current, resumed)
    changes = _changes(job, kind, action, entries, manifest, is_valid, spread)
    if action == Action.UPDATE and not changes.todo:
        action, resumed = Action.ADD, current
    return RunPlan(job, resolved, action, kind, manifest, changes, current, resumed)


def _action(settings: Settings, current: Generation | None) -> Action:
    if current is None or settings.running.refit:
        return Action.FIT
    relabels = settings.values(Effect.LABELS) != current.settings.values(Effect.LABELS)
    if relabels and settings.running.update:
        raise UsageError(
            "--update leaves earlier labels as they are, and new labelling settings would change "
            "them. Run first with the new settings, then with --update."
        )
    return Action.RELABEL if relabels else Action.UPDATE if settings.running.update else Action.ADD


def _check_fit_again(job: Job, action: Action, current: Generation, manifest: Manifest) -> None:
    """`ebem fit` keeps no list of its inputs, so it can only keep a store's model or replace it."""
    if manifest and action != Action.ADD:
        raise UsageError(
            "A new model from ebem fit would leave this store without its labels. "
            "Choose another output, or use the command that made them."
        )
    if action == Action.UPDATE:
        raise UsageError(
            "ebem fit cannot tell which inputs are new. Use --update with ebem segment or "
            "ebem label, or fit all inputs again with --refit."
        )
    was = {text.rstrip("/") for text in current.attributes.get("inputs") or ()}
    if action != Action.FIT and was != {redact(text).rstrip("/") for text in job.inputs}:
        raise UsageError(
            f"{redact(job.output)} holds a model of other inputs. "
            "Add --refit to replace it, or choose another output."
        )


def _continues(building: Generation, action: Action, resolved: Resolved) -> bool:
    """Whether the same run began this generation, and was interrupted.

    An update begins again, since its model must see whatever has arrived meanwhile.
    """
    same = building.attributes["action"] == action and resolved.describes(building)
    return same and action != Action.UPDATE


def _validity(action: Action, current: Generation | None, resumed: Generation | None) -> Validity:
    """Whether a record is as this run would make it. Results from before an update stay valid."""
    if current is None or action in (Action.FIT, Action.RELABEL):
        name = resumed.name if resumed else None
        return lambda generation, *_: generation == name
    oldest = number_of(current.attributes["lineage"])

    def is_valid(generation: str, drift: str | None, learnt: bool) -> bool:
        to_learn = drift and not learnt and action == Action.UPDATE
        return number_of(generation) >= oldest and not to_learn

    return is_valid


def _changes(
    job: Job,
    kind: InputKind[Any],
    action: Action,
    listing: Listing,
    manifest: Manifest,
    is_valid: Validity,
    spread: Spread,
) -> Changes:
    """Known and plainly new inputs are settled as columns, and the doubtful ones one by one."""
    running, covers_all = kind.settings.running, action in (Action.FIT, Action.RELABEL)
    known, todo, doubtful, records = match(manifest, listing, kind.fingerprint, is_valid, spread)
    entries = identify(listed := list(listing.where(doubtful)), records, manifest)
    if entries != listed:  # Where one input gets another name, its new neighbours may do so too.
        doubtful = ~known
        entries = identify(list(listing.where(doubtful)), records, manifest)
    for name, path in () if running.allow_missing else left_out(entries, records):
        raise UsageError(
            f"The stack {name} has {path}, which this run's paths and patterns leave out. Give all "
            "of the stack, or pass --allow-missing to label it anew without such files."
        )
    unlisted = locate_unlisted(entries, records, str(kind.output), covers_all or running.prune)
    replaced: list[Record] = []
    if covers_all:
        _refuse_unreachable(unlisted, running)
    if covers_all and unlisted.present:
        entries += listing.where(~doubtful)
        entries, replaced = _with_unlisted(kind, entries, unlisted, manifest)
        records, doubtful = manifest, np.ones(len(listing), bool)
        unlisted = replace(unlisted, present=[])
    changes = compare(records, Listing.of(entries), unlisted, kind.fingerprint, is_valid, running)
    new = ~known & ~doubtful
    todo[new] = ~(young := are_young(listing.where(new), running))
    changes.young += int(young.sum())
    changes.listed = Listing.joined([listing.where(~doubtful), changes.listed], spread)
    changes.todo = Listing.joined([listing.where(todo & ~doubtful), changes.todo], spread)
    if not running.allow_missing:
        changes.alarm = alarm(manifest, unlisted.gone, running.prune)
    if not changes.alarm:
        changes.rows += rows_of_gone(records, unlisted.gone)
    cause = "its files are now part of other inputs"
    changes.rows += [Record(r.name, "", "skipped", cause) for r in replaced]
    if covers_all and changes.alarm:
        raise EbemError(changes.alarm)
    if running.prune and not changes.alarm:
        changes.prunable = _prunable(changes.gone, job, kind)
    return changes


def _prunable(gone: list[Record], job: Job, kind: InputKind[Any]) -> set[str]:
    names = {record.name for record in gone}
    prunable = names if kind.settings.running.allow_missing else provably_gone(gone, job.inputs)
    if kept := names - prunable:
        kind.notes.append(
            f"{len(kept):,} results were not pruned, such as {min(kept)}, since their "
            "whole folder is missing and may have moved. --allow-missing prunes them."
        )
    return prunable


def _refuse_unreachable(unlisted: Unlisted, running: Running) -> None:
    if unlisted.unreachable and not running.allow_missing:
        raise UsageError(
            f"New labels must cover all the store's inputs, and {len(unlisted.unreachable):,} are out "
            f"of reach, such as {unlisted.unreachable[0].paths[0]}. Give them as inputs too, or pass "
            "--allow-missing to leave them with the labels that they have."
        )


def _with_unlisted(
    kind: InputKind[Any], entries: list[Entry], unlisted: Unlisted, manifest: Manifest
) -> tuple[list[Entry], list[Record]]:
    """All the store's inputs; and the records whose files now make up other inputs, as in a stack."""
    running = kind.settings.running
    everything = replace(kind.settings, running=replace(running, include=(), exclude=()))
    listed = {path for entry in entries for path in address(entry)[0]}
    paths = [
        p for record in unlisted.present for p in record.paths if p not in listed and exists(p)
    ]
    more = (
        replace(kind, settings=everything).entries(list(dict.fromkeys(paths)), here)
        if paths
        else []
    )
    records, taken = {r.name: r for r in unlisted.present}, {*manifest, *(e.name for e in entries)}
    entries = sorted(
        [*entries, *identify(list(more), records, taken)], key=lambda entry: entry.name
    )
    names, covered = {e.name for e in entries}, {p for e in entries for p in address(e)[0]}
    return entries, [
        r
        for r in unlisted.present
        if r.name not in names and not r.part and covered.issuperset(r.paths)
    ]


def _input_kind(settings: Settings, output: Folder, scratch: Folder) -> InputKind[Any]:
    """Imported late, since each kind brings libraries that the other does not need."""
    if settings.kind == IMAGES:
        from ebem_dist.jobs.images.collection import Images

        return Images(settings, output, scratch)
    from ebem_dist.jobs.points.collection import Points

    return Points(settings, output, scratch)
