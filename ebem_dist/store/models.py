"""A model alone, into and out of a store."""

import os
from importlib.metadata import version

from ebem_dist.errors import UsageError
from ebem_dist.model.legend import legend_of
from ebem_dist.model.record import FittedModel
from ebem_dist.settings import IMAGES, POINTS, Effect
from ebem_dist.store.folder import Folder
from ebem_dist.store.model_schema import from_bundle, to_bundle
from ebem_dist.store.root import Generation, Root


def load_model(
    location: str | os.PathLike[str], kind: str | None = None
) -> tuple[FittedModel, Generation]:
    root = Root.open(Folder.at(location))
    generation = root.require_current()
    if (bundle := generation.model()) is None:
        raise UsageError(
            f"{root.folder} has a model for each image. Make one for all with ebem fit."
        )
    if kind not in (None, root.kind):
        raise UsageError(f"The model in {root.folder} is for {root.kind}, not {kind}. Use another.")
    return from_bundle(bundle), generation


def save_model(fitted: FittedModel, location: str | os.PathLike[str]) -> None:
    """Replaces an earlier model, unless there are labels that depend on it."""
    kind, branch = (IMAGES, "images") if fitted.features else (POINTS, "tables")
    with Root.writing(Folder.at(location), kind) as root:
        if root.current and root.current.manifest.records:
            raise UsageError(
                f"{root.folder} holds labels, so it was left alone. Choose another path."
            )
        facts = {"inputs": [], "versions": {"ebem-dist": version("ebem-dist")}, "refits": True}
        generation = root.begin({"settings": {Effect.MODEL: {}, Effect.LABELS: {}}} | facts)
        generation.settle(to_bundle(fitted), legend_of(fitted, ()).labels, [branch])
        root.publish(generation)
