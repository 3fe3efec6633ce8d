"""One mixture for each labelled class, joined into a model that predicts the classes."""

from dataclasses import replace

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.growth import notes
from ebem_dist.growth.context import FitContext
from ebem_dist.growth.fitting import Rows, fit
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.result import FitResult, Step, Stop
from ebem_dist.mixture.gaussians import Mixture

_PIXEL_THRESHOLD = 0.02
"""A class's components are never seen, and its tails decide its borders: so fit it closely."""


def fit_classes(
    classes: list[tuple[Array, Array]], options: FitOptions, threads: int = 1
) -> tuple[FitResult, Array]:
    """Fit each class's raw (rows, weights): the joint result, and each component's class."""
    options = replace(options, noise=False, select_features=False, min_components=1, grouped=False)
    if options.pixels and options.stop == "gap" and options.threshold is None:
        options = replace(options, threshold=_PIXEL_THRESHOLD)
    rows, masses = map(np.concatenate, zip(*classes, strict=True))
    # Principal axes could drop what tells the classes apart, so there is no projection.
    whole = replace(options, covariance_type="full") if options.projects else options
    context = FitContext.of(Rows(rows, masses).summary(options.seed), whole)
    priors = np.array([weights.sum() for _, weights in classes])
    priors /= priors.sum()
    results = [
        fit(Rows(*one, threads), options, threads=threads, context=_for_class(context, len(one[0])))
        for one in classes
    ]
    parts = [result.predictor.mixture for result in results]
    mixture = Mixture(
        np.concatenate([part.weights * prior for part, prior in zip(parts, priors, strict=True)]),
        np.concatenate([part.means for part in parts]),
        np.concatenate([part.covariances for part in parts]),
    )
    predictor = context.predictor(mixture)
    likelihood = float(priors @ ([result.log_likelihood for result in results] + np.log(priors)))
    gaps = np.concatenate([result.history[-1].gaps for result in results])
    joint = FitResult(
        predictor,
        [Step("classes", likelihood, gaps, mixture)],
        notes.reason(Stop.TRAINED, len(mixture)),
        options.covariance_type.replace("auto", "full"),
        likelihood,
        iterations=max(result.iterations for result in results),
        converged=all(result.converged for result in results),
        resolution=np.array(context.resolution),
        stop=Stop.TRAINED,
        notes=tuple(notes.remarks(context, options)),
    )
    return joint, np.repeat(np.arange(len(parts)), [len(part) for part in parts])


def _for_class(context: FitContext, size: int) -> FitContext:
    """Ask no more components of a class than it has rows, and widen one that spans too few axes."""
    family, criterion = context.family, context.criterion
    if size <= len(family.floor) + 1:
        family = replace(family, floor=np.maximum(family.floor, 0.01))
    criterion = replace(
        criterion, fewest=min(criterion.fewest, size), most=min(criterion.most, size)
    )
    return replace(context, family=family, criterion=criterion)
