"""The settings of a run: those given, and for all that are left out, the store's."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ebem_dist import fs
from ebem_dist.errors import UsageError
from ebem_dist.jobs.identity import digest, exists
from ebem_dist.jobs.job import Job
from ebem_dist.model.record import FittedModel
from ebem_dist.settings import FITTING, SETTINGS, STORED, Effect, Settings, flag
from ebem_dist.sources.listing.entry import entry_of
from ebem_dist.store.folder import Folder
from ebem_dist.store.models import load_model
from ebem_dist.store.root import Generation

_FOLDERS = ("masks", "train_masks")


@dataclass(frozen=True)
class Resolved:
    settings: Settings
    stored: Settings
    """The same as the store keeps them: whole paths with no credentials, and --model's digest."""
    training: str | None
    """A digest of the training masks."""
    given_model: FittedModel | None
    """That of --model. It has its legend only if that is the one asked for."""
    given_edits: dict[str, Any]
    """The names and joins that `ebem classes` gave to that legend."""

    @property
    def attributes(self) -> dict[str, Any]:
        return {"settings": self.stored.to_json(), "training": self.training}

    def describes(self, generation: Generation) -> bool:
        same = generation.settings.values(*STORED) == self.stored.values(*STORED)
        return same and generation.attributes.get("training") == self.training


def resolve(job: Job, current: Generation | None) -> Resolved:
    """Raises UsageError if what was given would change the model, and there is no --refit."""
    given, refits = dict(job.given), current is None or job.given.get("refit", False)
    for name in given.get("reset", ()):
        given.setdefault(name, SETTINGS[name].default_for(job.kind))
    kept = current.settings.values(*STORED) if current else {}
    stored, model = (
        {name: str(Folder.at(given[name])) for name in _FOLDERS if given.get(name)},
        None,
    )
    if refits:
        # The model that --model gave is replaced; and a new one from there has its own settings.
        dropped = FITTING if given.get("model") else {"model"}
        kept = {name: value for name, value in kept.items() if name not in dropped}
    if given.get("model"):
        model, source = load_model(given["model"], job.kind)
        stored["model"] = model.digest
        kept = (
            (source.settings.reading() | kept) if not refits else (kept | source.settings.reading())
        )
    if model and refits:
        kept["group"] = source.settings.labelling.group
    elif current is None and given.get("k"):
        kept["group"] = ()  # Whoever asks for exactly so many components expects so many labels.
    settings = Settings.of(job.kind, kept | given)
    training = current.attributes.get("training") if current else None
    if (masks := settings.segmenting.train_masks) and (refits or "train_masks" in given):
        training = _folder_digest(fs.absolute(masks))
    resolved = Settings.of(job.kind, kept | given | stored)
    if current is not None and not refits:
        _refuse_changes(current, resolved, given, training)
        if given.get("model"):  # It is the store's own model, which stays as it was fitted.
            settings = resolved = Settings.of(
                job.kind, resolved.values() | {"model": kept["model"]}
            )
    settings.check(given)
    if model and source.settings.labelling.group != settings.labelling.group:
        model = model.without_legend()
    return Resolved(
        settings, resolved, training, model, source.edits if model and model.legend else {}
    )


def _refuse_changes(
    current: Generation, new: Settings, given: dict[str, Any], training: str | None
) -> None:
    was, now = current.settings.values(Effect.MODEL), new.values(Effect.MODEL)
    remedy = "Add --refit to replace the model and its labels, or choose another output."
    for name in now.keys() & given.keys():
        moved = name in _FOLDERS and was[name] and now[name] and exists(was[name]) is False
        if now[name] != was[name] and not moved and not _describes_model(current, name, now[name]):
            before = "it was not given" if was[name] in (None, ()) else f"it was {was[name]}"
            raise UsageError(
                f"{flag(name)} differs from what made the model in this store ({before}). {remedy}"
            )
    if current.attributes.get("training") not in (None, training):
        raise UsageError(
            f"The masks in {now['train_masks']} have changed since the model in this store was "
            f"trained. {remedy} To keep the model, leave out --train-masks."
        )


def _describes_model(current: Generation, name: str, value: Any) -> bool:
    """Whether a value only spells out what the store's model is, though its settings left it open."""
    if (model := current.model) is None:
        own = current.settings.segmenting
        return name == "features" and {value, own.features} <= {"auto", "raw", "rgb"}
    if name == "model":
        return bool(value == model.digest)
    if (features := model.features) is None:
        return False
    if name == "normalise":
        return bool(value == features.normalised)
    is_raw = features.space == "raw" and features.extractor is None
    return name == "features" and value in ("raw", "rgb") and is_raw


def _folder_digest(path: str) -> str | None:
    def lines(node: fs.Node, name: str) -> Iterator[str]:
        if not node.is_folder:
            yield f"{name} {digest(entry := entry_of(name, node)) or entry.fingerprint}"
        elif not (node.is_link and name):
            for child in fs.children(node.path):
                if not (own := fs.basename(child.path)).startswith((".", "Thumbs.db")):
                    yield from lines(child, f"{name}/{own}")

    if (top := fs.look_up(path)) is None:
        return None
    return hashlib.sha256("\n".join(lines(top, "")).encode(errors="replace")).hexdigest()[:16]
