"""A fit on rows that are spread over Dask, with its progress and its checkpoints."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ebem_dist.arrays import Array
from ebem_dist.engine.shards import Shards
from ebem_dist.growth.fitting import fit
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.result import Step
from ebem_dist.imaging.features import Features
from ebem_dist.model.record import FittedModel
from ebem_dist.settings import Settings
from ebem_dist.store.bundles import Bundle, read_bundle, write_bundle
from ebem_dist.store.folder import Damaged, Folder


def fit_options(settings: Settings, features: Features | None) -> FitOptions:
    """The options for points, or for pixels with these features."""
    own, groups = settings.fitting, settings.labelling.group
    classes = int(groups[0]) if groups and groups[0].isdigit() else 1
    options = FitOptions(
        n_components=own.k,
        seed=own.seed,
        resolution=own.resolution,
        min_components=classes,
        transform=own.transform or "none",
        **own.search_values(),
    )
    if features is None:
        return options
    resolution = features.resolution if own.resolution is None else own.resolution
    return replace(options, pixels=True, resolution=resolution)


def fit_shards(
    source: Shards, options: FitOptions, names: Sequence[str], features: Features | None
) -> FittedModel:
    """Fit, and show each step as it is taken."""
    progress, threads = source.engine.progress, source.engine.threads

    def observe(step: Step) -> None:
        k, gap = len(step.gaps), step.gaussianity
        figures = {"k": k, "log_likelihood": step.log_likelihood, "gaussianity": gap}
        progress.update(urgent=True, note=f"K={k}, Gaussianity {gap:.3f}", **figures)

    with progress.stage("Fitting"):
        summary = source.summary(options.seed)
        result = fit(source, options, threads=threads, observe=observe, summary=summary)
        return FittedModel.of(result, names, features, summary)


@dataclass(frozen=True)
class Checkpoint:
    """The result of each pass over the data. A fit is deterministic, so a rerun replays it."""

    folder: Folder

    def recall(self, key: str) -> list[Array] | None:
        with suppress(Damaged):  # The pass is made again.
            if bundle := read_bundle(self.folder / key):
                return list(bundle.arrays.values())
        return None

    def keep(self, key: str, arrays: Sequence[Array]) -> None:
        write_bundle(self.folder / key, Bundle({}, {str(i): a for i, a in enumerate(arrays)}))
