"""Whether a run goes on with the store's model and labels, or begins new ones."""

from dataclasses import dataclass, replace
from typing import Any

from ebem_dist.errors import UsageError
from ebem_dist.jobs.settings import FIELDS, LABELLING, MODEL, Settings, flag
from ebem_dist.model.record import FittedModel
from ebem_dist.store.folder import Folder
from ebem_dist.store.models import load_model
from ebem_dist.store.root import Generation, Root


@dataclass(frozen=True)
class Course:
    settings: Settings
    """With the model settings that the store or the given model already has."""
    identity: dict[str, Any]
    """The settings that define the generation."""
    resumed: Generation | None
    previous: Generation | None
    """The current generation, if another is to take its place."""
    given: FittedModel | None
    refits: bool

    def model(self) -> FittedModel | None:
        """The model to apply, if there is one already."""
        for generation in (self.resumed, None if self.refits else self.previous):
            if generation and generation.is_ready and (bundle := generation.model()):
                return FittedModel.from_bundle(bundle)
        return self.given


def choose(root: Root | None, settings: Settings, kind: str, labels: bool) -> Course:
    current, building = (root.current, root.building) if root else (None, None)
    model, labelling, given = settings.chosen(MODEL), settings.chosen(LABELLING), None
    for name in model.keys() & {"masks", "train_masks"}:
        model[name] = str(Folder.at(model[name]))
    if settings.model:
        given, source = load_model(settings.model, kind)
        reading = {k: v for k, v in source.settings[MODEL].items() if k in ("stack", "nodata")}
        model = reading | model | {"model": given.digest}
    refits = current is None or settings.refit
    if current is not None and refits and not labels and current.manifest.records:
        raise UsageError(
            "A new model from ebem fit would leave this store without its labels. "
            "Choose another output, or refit with the command that made them."
        )
    if current is not None and not refits:
        _refuse_changes(current, model)
        model = current.settings[MODEL]
        labelling = labelling if labels else current.settings[LABELLING]
    identity = {MODEL: model, LABELLING: labelling}
    resumed = None
    if current is not None and not refits and current.settings == identity:
        resumed, current = current, None
    elif building and (building.settings, building.attributes["refits"]) == (identity, refits):
        resumed = building
    inherited: dict[str, Any] = {
        k: tuple(v) if isinstance(v, list) else v for k, v in model.items()
    }
    # What was given again stays as given: the stored form of a URL has lost its credentials.
    settings = replace(
        settings, **{k: v for k, v in inherited.items() if k not in settings.chosen()}
    )
    settings.check(kind)
    return Course(settings, identity, resumed, current, given, refits)


def _refuse_changes(current: Generation, model: dict[str, Any]) -> None:
    digest = ((current.folder / "model").attributes() or {}).get("digest")
    stored = current.settings[MODEL] | {"model": digest}
    for name, value in model.items():
        if stored.get(name, FIELDS[name].default) != value:
            was = f"it was {stored[name]}" if name in stored else "it was not given"
            raise UsageError(
                f"{flag(name)} differs from what made the model in this store ({was}). "
                "Add --refit to replace the model and its labels, or choose another output."
            )
