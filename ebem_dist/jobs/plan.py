"""What a run will do, settled before anything is written. A run executes it; --dry-run prints it."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from ebem_dist.engine.tasks import Engine
from ebem_dist.errors import EbemError, InputCrashed, InputError, UsageError
from ebem_dist.fs import look_up, redact
from ebem_dist.jobs.failures import failure, steady
from ebem_dist.jobs.job import Job
from ebem_dist.jobs.kind import InputKind
from ebem_dist.model.record import FittedModel
from ebem_dist.settings import IMAGES, SETTINGS, Effect, Settings, flag
from ebem_dist.settings.running import Running
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.store.folder import Folder
from ebem_dist.store.images import erase_packed
from ebem_dist.store.model_schema import from_bundle
from ebem_dist.store.models import load_model
from ebem_dist.store.records import Record
from ebem_dist.store.root import Generation, Root

_MANY = 10


@dataclass
class Changes:
    todo: list[Entry] = field(default_factory=list)
    young: list[Entry] = field(default_factory=list)
    """Left for the next run."""
    returned: list[Record] = field(default_factory=list)
    """Marked as removed, but back unchanged."""
    unchanged: int = 0
    gone: list[Record] = field(default_factory=list)
    alarm: str | None = None
    """Set if so much is gone that a disk may be missing."""


@dataclass(frozen=True)
class RunPlan:
    job: Job
    settings: Settings
    """Those of the job, with the model settings that the store or the given model already has."""
    kind: InputKind[Any]
    entries: list[Entry]
    changes: Changes
    identity: dict[str, Any]
    """The settings that define the generation."""
    resumed: Generation | None
    """The generation to add to, unless a new one is to begin."""
    previous: Generation | None
    """The current generation, if another is to take its place."""
    model: FittedModel | None
    """The model to apply, if there is one already."""
    refits: bool


def plan_run(job: Job, root: Root | None, scratch: Folder) -> RunPlan:
    current, building = (root.current, root.building) if root else (None, None)
    refits = current is None or job.settings.running.refit
    if current and refits and not job.labels and current.manifest.records:
        raise UsageError(
            "A new model from ebem fit would leave this store without its labels. "
            "Choose another output, or refit with the command that made them."
        )
    identity, model = _identity(job, None if refits else current)
    resumed = None
    if current and not refits and current.settings == identity:
        resumed, current = current, None
    elif building and (building.settings, building.attributes["refits"]) == (identity, refits):
        resumed = building
    for generation in (None if refits else current, resumed):
        if generation and generation.is_ready and (bundle := generation.model()):
            model = from_bundle(bundle)
    # What was given again stays as given: the stored form of a URL has lost its credentials.
    settings = Settings.of(job.kind, identity[Effect.MODEL] | job.settings.unusual())
    settings.check()
    kind = _input_kind(settings, Folder.at(job.output), scratch)
    if not job.labels and not kind.shares_model:
        raise UsageError("ebem fit makes one model for all inputs. Use ebem segment for this.")
    if not (entries := kind.entries(job.inputs)):
        raise InputError(
            f"There are no {'images' if job.kind == IMAGES else 'point files'} in "
            f"{redact(', '.join(job.inputs))}. Check the path and any --include or --exclude patterns."
        )

    def changes_since(generation: Generation | None) -> Changes:
        records = generation.manifest.records if generation else {}
        return compare(records, entries, kind.fingerprint, settings.running)

    if current and (alarm := changes_since(current).alarm):
        raise EbemError(alarm)
    changes = changes_since(resumed)
    return RunPlan(job, settings, kind, entries, changes, identity, resumed, current, model, refits)


def _input_kind(settings: Settings, output: Folder, scratch: Folder) -> InputKind[Any]:
    """Imported late, since each kind brings libraries that the other does not need."""
    if settings.kind == IMAGES:
        from ebem_dist.jobs.images.collection import Images

        return Images(settings, output, scratch)
    from ebem_dist.jobs.points.collection import Points

    return Points(settings, output, scratch)


def _identity(job: Job, kept: Generation | None) -> tuple[dict[str, Any], FittedModel | None]:
    """The settings to store, and any model from --model. `kept` is one whose model stays."""
    model: dict[str, Any]
    model, labelling = (
        {k: list(v) if isinstance(v, tuple) else v for k, v in job.settings.unusual(effect).items()}
        for effect in (Effect.MODEL, Effect.LABELS)
    )
    given = None
    for name in model.keys() & {"masks", "train_masks"}:
        model[name] = str(Folder.at(model[name]))
    if "model" in model:
        given, source = load_model(model["model"], job.kind)
        reading = {k: v for k, v in source.settings["model"].items() if k in ("stack", "nodata")}
        model = reading | model | {"model": given.digest}
    if kept is not None:
        _refuse_changes(kept, model)
        model = kept.settings[Effect.MODEL]
        labelling = labelling if job.labels else kept.settings[Effect.LABELS]
    return {Effect.MODEL: model, Effect.LABELS: labelling}, given


def _refuse_changes(current: Generation, model: dict[str, Any]) -> None:
    digest = ((current.folder / "model").attributes() or {}).get("digest")
    stored = current.settings[Effect.MODEL] | {"model": digest}
    for name, value in model.items():
        if stored.get(name, SETTINGS[name].default) != value:
            was = f"it was {stored[name]}" if name in stored else "it was not given"
            raise UsageError(
                f"{flag(name)} differs from what made the model in this store ({was}). "
                "Add --refit to replace the model and its labels, or choose another output."
            )


def open_inputs(plan: RunPlan, engine: Engine) -> tuple[dict[str, Any], list[Record]]:
    """The usable inputs by name, in the order of the listing, and the records of the others."""
    todo, kind = plan.changes.todo, plan.kind
    found: dict[str, Any] = {}
    step = max(1, min(512, len(todo) // (2 * engine.slots)))
    batches = (todo[start : start + step] for start in range(0, len(todo), step))
    for results in engine.map("open", _open_all, batches, _crashed, kind.opener()):
        found.update(results)
        engine.progress.update(done=len(found))
    failed = [one for one in found.values() if isinstance(one, Record)]
    inputs = {e.name: found[e.name] for e in todo if not isinstance(found[e.name], Record)}
    for name, error in (kind.admit(engine, inputs, plan.model) if inputs else {}).items():
        del inputs[name]
        failed.append(failure(name, error))
    return inputs, failed


def _crashed(entry: Entry) -> tuple[str, Any]:
    return entry.name, failure(entry.name, InputCrashed())


def _open_all(entries: Sequence[Entry], opener: Callable[[Entry], Any]) -> list[tuple[str, Any]]:
    """Each name with its opened input, or with the record of its failure."""
    found = []
    for entry in entries:
        try:
            with steady(entry):
                one = opener(entry)
        except Exception as error:
            one = failure(entry.name, error)
        found.append((entry.name, one))
    return found


def compare(
    records: dict[str, Record],
    entries: Sequence[Entry],
    fingerprint: Callable[[Entry], str],
    settings: Running,
) -> Changes:
    changes, newest = Changes(), time.time() - settings.min_age
    for entry in entries:
        record = records.get(entry.name)
        same = record is not None and record.fingerprint == fingerprint(entry)
        if record and same and record.status == "removed" and record.location:
            changes.returned.append(record)
        elif not (record and same and record.status in ("done", "empty", "skipped")):
            young = settings.min_age and entry.modified > newest
            (changes.young if young else changes.todo).append(entry)
    changes.unchanged = len(entries) - len(changes.todo) - len(changes.young)
    listed = {entry.name for entry in entries}
    # What is only outside this run's inputs or patterns is not gone.
    unlisted = (record for name, record in records.items() if name not in listed)
    changes.gone = [r for r in unlisted if r.status == "removed" or not any(map(look_up, r.paths))]
    if not settings.allow_missing:
        changes.alarm = _alarm(records, changes.gone, settings.prune)
    return changes


def _alarm(records: dict[str, Record], gone: Sequence[Record], prune: bool) -> str | None:
    """Most of the inputs, or before deleting, every input of a sizeable folder."""

    def folders(some: Sequence[Record]) -> Counter[str]:
        paths = (record.name.split("/")[:-1] for record in some)
        return Counter(folder for path in paths for folder in accumulate(path, "{}/{}".format))

    if not gone:
        return None
    present = [record for record in records.values() if record.status == "done"]
    lost = [record for record in gone if record.status == "done"]
    most = 2 * len(lost) > len(present) and (len(lost) >= _MANY or len(lost) == len(present))
    whole = folders(list(records.values()))
    emptied = prune and any(n >= _MANY and n == whole[name] for name, n in folders(gone).items())
    if not (most or emptied):
        return None
    return (
        f"{len(gone):,} of {len(records):,} inputs are gone at once, such as {gone[0].name}, so "
        "their results were left alone. Check that every disk is mounted, or pass --allow-missing."
    )


def prepare(generation: Generation, changes: Changes, prune: bool) -> None:
    """Bring the manifest up to date, and only then delete what it no longer counts."""
    manifest = generation.manifest
    stale = [old for e in changes.todo if (old := manifest.records.get(e.name)) and old.location]
    gone = [] if changes.alarm else changes.gone
    forgotten = [record for record in gone if prune or not record.location]
    marked = [r for r in gone if not prune and r.location and r.status != "removed"]
    manifest.append(
        [Record(record.name, "", "pending", paths=record.paths) for record in stale]
        + [replace(record, status="done") for record in changes.returned]
        + [replace(record, status="removed") for record in marked]
        # Forgotten only once deleted, so that the run after a crash still knows what to delete.
        + [replace(record, status="removed", fingerprint="") for record in forgotten]
    )
    names = {record.name for record in forgotten}
    kept = (record for record in manifest.records.values() if record.name not in names)
    shared = {record.location for record in kept if record.offset is not None}
    for record in stale + forgotten:
        generation.discard(record.name)
    for record in forgotten:
        if record.location in shared:
            erase_packed(generation.folder, record)
    manifest.append([], sorted(names))
