"""One mixture for each labelled class, joined into a model that predicts the classes."""

from dataclasses import replace

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.grouping.valleys import modelled_valleys
from ebem_dist.growth.fitting import Rows, fit
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.problem import Problem
from ebem_dist.growth.result import FitResult, Step
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor

_PIXEL_THRESHOLD = 0.02
"""A class's components are never seen, and its tails decide its borders: so fit it closely."""


def fit_classes(
    classes: list[tuple[Array, Array]], plan: FitOptions, threads: int = 1
) -> tuple[FitResult, Array]:
    """Fit each class's finite (rows, weights): the joint outcome, and each component's class."""
    plan = replace(plan, noise=False, select_features=False)
    if plan.pixels and plan.stop == "gap" and plan.threshold is None:
        plan = replace(plan, threshold=_PIXEL_THRESHOLD)
    rows, masses = map(np.concatenate, zip(*classes, strict=True))
    everything = Rows(rows, masses)
    problem = Problem.of(everything.summary(plan.seed), plan)
    priors = np.array([weights.sum() for _, weights in classes])
    priors /= priors.sum()
    outcomes = [
        fit(Rows(*one, threads), plan, threads=threads, problem=_for_class(problem, len(one[0])))
        for one in classes
    ]
    parts = [outcome.predictor.mixture for outcome in outcomes]
    mixture = Mixture(
        np.concatenate([part.weights * prior for part, prior in zip(parts, priors, strict=True)]),
        np.concatenate([part.means for part in parts]),
        np.concatenate([part.covariances for part in parts]),
    )
    model = Predictor(mixture, problem.transform.frame.columns)
    likelihood = float(priors @ ([o.log_likelihood for o in outcomes] + np.log(priors)))
    gaps = np.concatenate([outcome.history[-1].gaps for outcome in outcomes])
    outcome = FitResult(
        model,
        [Step("classes", likelihood, gaps, mixture)],
        "each class was fitted by itself",
        plan.covariance_type.replace("auto", "full"),
        likelihood,
        modelled_valleys(model.reduced),
        max(outcome.iterations for outcome in outcomes),
        all(outcome.converged for outcome in outcomes),
    )
    return outcome, np.repeat(np.arange(len(parts)), [len(part) for part in parts])


def _for_class(problem: Problem, size: int) -> Problem:
    """Give a class with too few rows to span every axis some width along the others."""
    family = problem.family
    if size > len(family.floor) + 1:
        return problem
    return replace(problem, family=replace(family, floor=np.maximum(family.floor, 0.01)))
