"""A model alone, into and out of a store."""

import os
from dataclasses import replace
from importlib.metadata import version

from ebem_dist.errors import UsageError
from ebem_dist.model.legend import legend_of
from ebem_dist.model.record import FittedModel
from ebem_dist.outliers import OutlierRule
from ebem_dist.settings import IMAGES, POINTS, Settings
from ebem_dist.store.folder import Folder
from ebem_dist.store.root import Generation, Root


def load_model(
    location: str | os.PathLike[str], kind: str | None = None
) -> tuple[FittedModel, Generation]:
    root = Root.open(Folder.at(location))
    generation = root.require_current()
    if (model := generation.model) is None:
        raise UsageError(
            f"{root.folder} has a model for each image. Make one for all with ebem fit."
        )
    if kind not in (None, root.kind):
        raise UsageError(f"The model in {root.folder} is for {root.kind}, not {kind}. Use another.")
    return model, generation


def save_model(fitted: FittedModel, location: str | os.PathLike[str]) -> None:
    """Replaces an earlier model, unless there are labels that depend on it."""
    kind, branch = (IMAGES, "images") if fitted.features else (POINTS, "tables")
    with Root.writing(Folder.at(location), kind) as root:
        if root.manifest:
            raise UsageError(
                f"{root.folder} holds labels, so it was left alone. Choose another path."
            )
        facts = {"action": "fit", "inputs": [], "versions": {"ebem-dist": version("ebem-dist")}}
        generation = root.begin({"settings": Settings.of(kind, {"group": ()}).to_json()} | facts)
        outliers = fitted.outliers or OutlierRule.of(fitted.predictor)
        generation.settle(
            replace(fitted, legend=legend_of(fitted, ()), outliers=outliers), [branch]
        )
        root.publish()
