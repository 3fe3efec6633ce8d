"""What a run will do, settled before anything is written. A run executes it; --dry-run prints it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import chain
from typing import Any

from dask.utils import format_bytes

from ebem_dist.engine.tasks import Engine
from ebem_dist.errors import EbemError, InputCrashed, InputError, UsageError
from ebem_dist.fs import redact
from ebem_dist.jobs.changes import Changes, compare, provably_gone
from ebem_dist.jobs.failures import failure, steady
from ebem_dist.jobs.identity import Unlisted, address, digest, exists, identify, locate_unlisted
from ebem_dist.jobs.job import Job
from ebem_dist.jobs.kind import InputKind
from ebem_dist.jobs.stored_settings import Resolved, resolve
from ebem_dist.model.record import FittedModel
from ebem_dist.settings import IMAGES, Effect, Settings
from ebem_dist.sources.listing.entry import Entry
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


def plan_run(job: Job, root: Root | None, scratch: Folder) -> RunPlan:
    current = root.current if root else None
    resolved, manifest = resolve(job, current), root.manifest if root else Manifest()
    settings, output = resolved.settings, Folder.at(job.output)
    action = _action(settings, current)
    kind = _input_kind(settings, output, scratch)
    if not kind.shares_model and (not job.labels or action == Action.UPDATE):
        asked = "--update continues" if job.labels else "ebem fit makes"
        raise UsageError(f"{asked} one model for all inputs. Use plain ebem segment for this.")
    if not job.labels and manifest.records and action != Action.ADD:
        raise UsageError(
            "A new model from ebem fit would leave this store without its labels. "
            "Choose another output, or use the command that made them."
        )
    resumed = current if action == Action.ADD else None
    if root and (building := root.building) and _continues(building, action, resolved):
        with suppress(Damaged):
            manifest = Manifest(chain(manifest.rows(), root.rows("building_manifest")))
            resumed = building
    if not (entries := kind.entries(job.inputs)):
        raise InputError(
            f"There are no {'images' if job.kind == IMAGES else 'point files'} in "
            f"{redact(', '.join(job.inputs))}. Check the path and any --include or --exclude patterns."
        )
    changes = _changes(job, kind, action, entries, manifest, _validity(action, current, resumed))
    if action == Action.UPDATE and not changes.todo and resumed is None:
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


def _continues(building: Generation, action: Action, resolved: Resolved) -> bool:
    """Whether the same run began this generation, and was interrupted."""
    return building.attributes["action"] == action and resolved.describes(building)


def _validity(
    action: Action, current: Generation | None, resumed: Generation | None
) -> Callable[[Record], bool]:
    """Whether a record is as this run would make it. Results from before an update stay valid."""
    if current is None or action in (Action.FIT, Action.RELABEL):
        return lambda record: resumed is not None and record.generation == resumed.name
    oldest = number_of(current.attributes["lineage"])

    def is_valid(record: Record) -> bool:
        to_learn = (
            action == Action.UPDATE
            and record.drifts
            and record.generation != (resumed and resumed.name)
        )
        return number_of(record.generation) >= oldest and not to_learn

    return is_valid


def _changes(
    job: Job,
    kind: InputKind[Any],
    action: Action,
    entries: list[Entry],
    manifest: Manifest,
    is_valid: Callable[[Record], bool],
) -> Changes:
    running, covers_all = kind.settings.running, action in (Action.FIT, Action.RELABEL)
    entries = identify(entries, manifest.records)
    unlisted = locate_unlisted(entries, manifest.records, recheck=covers_all or running.prune)
    replaced: list[Record] = []
    if covers_all:
        entries, replaced = _with_unlisted(kind, entries, unlisted, manifest)
        unlisted = replace(unlisted, present=[])
    changes = compare(manifest, entries, unlisted, kind.fingerprint, is_valid, running)
    changes.rows += [Record(record.name, "", "forgotten") for record in replaced]
    if covers_all and changes.alarm:
        raise EbemError(changes.alarm)
    if running.prune and not changes.alarm:
        gone = {record.name for record in changes.gone}
        changes.prunable = (
            gone if running.allow_missing else provably_gone(changes.gone, job.inputs)
        )
        if doubtful := gone - changes.prunable:
            kind.notes.append(
                f"{len(doubtful):,} results were not pruned, such as {min(doubtful)}, since their "
                "whole folder is missing and may have moved. --allow-missing prunes them."
            )
    return changes


def _with_unlisted(
    kind: InputKind[Any], entries: list[Entry], unlisted: Unlisted, manifest: Manifest
) -> tuple[list[Entry], list[Record]]:
    """All the store's inputs; and the records whose files now make up other inputs, as in a stack."""
    running = kind.settings.running
    if unlisted.unreachable and not running.allow_missing:
        raise UsageError(
            f"New labels must cover all the store's inputs, and {len(unlisted.unreachable):,} are out "
            f"of reach, such as {unlisted.unreachable[0].paths[0]}. Give them as inputs too, or pass "
            "--allow-missing to leave them with the labels that they have."
        )
    if not unlisted.present:
        return entries, []
    everything = replace(kind.settings, running=replace(running, include=(), exclude=()))
    listed = {path for entry in entries for path in address(entry)[0]}
    paths = [
        p for record in unlisted.present for p in record.paths if p not in listed and exists(p)
    ]
    more = replace(kind, settings=everything).entries(list(dict.fromkeys(paths))) if paths else []
    taken = {entry.name: Record(entry.name, "", "pending") for entry in entries}
    records = manifest.records | {record.name: record for record in unlisted.present} | taken
    entries = sorted([*entries, *identify(more, records)], key=lambda entry: entry.name)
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


@dataclass
class Opened:
    inputs: dict[str, Any]
    """The usable ones by name, in the order of the listing."""
    failed: list[Record]
    digests: dict[str, str]


def open_inputs(plan: RunPlan, engine: Engine, most_memory: float) -> Opened:
    """Read the headers of the inputs to do, for a run and for a dry run alike."""
    todo, kind = plan.changes.todo, plan.kind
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
    for name, error in (kind.admit(engine, inputs, plan.model) if inputs else {}).items():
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
