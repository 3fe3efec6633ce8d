"""Continuing a model on new rows, without the old ones.

A component's weight, mean and covariance, with the number of rows behind them, are the sufficient
statistics of those rows. EM on the new rows adds to them (Neal and Hinton's incremental EM).
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.growth.fitting import Rows, fit
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.result import FitResult, Step
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.mixture.summary import Summary
from ebem_dist.model.label import Label, distinct_colour
from ebem_dist.model.legend import mean_colours
from ebem_dist.model.recognition import recognise
from ebem_dist.model.record import FittedModel, Legend
from ebem_dist.outliers import OUTLIER_SHARE, OutlierRule, draw

_LEAST_SHARE = 10 * OUTLIER_SHARE
"""Of one input, that a new component must have."""
_STRAY = 10.0
"""Nats under the outliers' threshold: about 6 σ from a mean, where that is at 4."""
_MOST_NEW = 16
_ITERATIONS = 5


@dataclass(frozen=True)
class Batch:
    """A weighted sample of the new rows."""

    rows: Array
    weights: Array
    inputs: Array
    """The index of each row's input."""
    drifts: Array
    """Whether each input is unlike the known ones. Only those can bring new components."""

    @classmethod
    def of(cls, summary: Summary) -> "Batch":
        """The rows of one input, which may bring new components."""
        inputs = np.zeros(len(summary.rows), np.intp)
        return cls(summary.rows, summary.weights, inputs, np.ones(1, bool))


@dataclass(frozen=True)
class Update:
    model: FittedModel
    new_labels: list[int]
    widened_labels: list[int]
    """Known labels that took in components, as when a new camera shows them in other colours."""


def updated(model: FittedModel, batch: Batch) -> Update:
    """The model must have its legend. Every label keeps its number."""
    assert model.legend is not None
    known, total = len(model.mixture), model.total or float(batch.weights.sum())
    strange = model.unexplained(batch.rows) | (model.predictor.predict(batch.rows).labels == known)
    ridge = _ridge(model, batch)
    predictor = _widened(model.predictor, ridge)
    start = _new_components(predictor, batch, strange, pixels=model.features is not None)
    # The tail of a known component counts towards it, but stray rows must not pull it to them.
    least = (model.outliers or OutlierRule.of(model.predictor)).log_density - _STRAY
    strange &= start.any(axis=1) | (predictor.log_densities(batch.rows) < least)
    mixture, shares = _continued(predictor, total, batch, strange, start, model.fit)
    predictor = replace(predictor, mixture=mixture)
    pieces, owners = _class_pieces(model)
    if pieces is not None:
        pieces, added = _widened(pieces, ridge), shares[:, known:]
        free = replace(model.fit, covariance_type="full")
        pieces = replace(pieces, mixture=_continued(pieces, total, batch, strange, added, free)[0])
    owners = np.r_[owners, owners.max() + 1 + np.arange(len(mixture) - known)]
    classes = replace(pieces or predictor, owners=owners)
    owners = recognise(classes, len(mixture) - known, batch.rows, batch.weights, batch.inputs)
    classes = replace(classes, owners=owners)
    densities = predictor.log_densities(batch.rows)
    likelihood = float(np.nansum(densities * batch.weights) / batch.weights.sum())
    step = Step("update", likelihood, np.full(len(mixture), np.nan), None)
    result = replace(model.fit, predictor=predictor, history=[*model.fit.history, step], tree=None)
    values = predictor.complete(batch.rows)
    low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    data = model.data and model.data | {
        "low": np.fmin(model.data["low"], low),
        "high": np.fmax(model.data["high"], high),
    }
    outliers = _outlier_rule(model, predictor, total, batch, densities)
    grown = replace(
        model, fit=result, data=data, outliers=outliers, total=total + float(batch.weights.sum())
    )
    return _numbered(grown, model.legend, classes, len(mixture) - known)


def _ridge(model: FittedModel, batch: Batch) -> Array | None:
    """Where the new rows tell more by columns that were redundant, the variance to allow in each."""
    rule = model.outliers
    if rule is None or rule.limits is None or len(model.fit.feature_gains):
        return None
    off = rule.off_plane(model.predictor, batch.rows) & batch.drifts[batch.inputs]
    if _largest_share(batch, off) < _LEAST_SHARE or model.predictor.projection is not None:
        return None
    spread = model.predictor.complete(batch.rows).var(axis=0)
    return np.asarray(
        np.where(np.isfinite(rule.limits), (rule.limits / 3) ** 2 + 1e-6 * spread, spread + 1)
    )


def _widened(predictor: Predictor, ridge: Array | None) -> Predictor:
    """With all columns in its density, if there is a `ridge`."""
    if ridge is None:
        return predictor
    mixture = replace(predictor.mixture, covariances=predictor.mixture.covariances + np.diag(ridge))
    return replace(predictor, mixture=mixture, columns=np.arange(mixture.dimension))


def _largest_share(batch: Batch, chosen: Array) -> float:
    """The largest share that the chosen rows have of one input."""
    masses = np.bincount(batch.inputs, batch.weights)
    return float((np.bincount(batch.inputs, batch.weights * chosen) / masses.clip(1e-300)).max())


def _new_components(predictor: Predictor, batch: Batch, strange: Array, pixels: bool) -> Array:
    """(n, new) memberships, from a fit of its own to the rows that the model explains badly."""
    candidates = strange & batch.drifts[batch.inputs]
    fewest, found = predictor.reduced.dimension + 10, np.full(len(strange), -1)
    if candidates.sum() >= fewest:
        rows = batch.rows[candidates]
        if predictor.projection:
            rows = predictor.coordinates(rows)
        else:  # Missing values stay missing: the old components would fill them in wrongly.
            rows = predictor.prepare(rows)[:, predictor.columns]
        options = FitOptions(
            max_components=_MOST_NEW, pixels=pixels, stop="gap" if pixels else "mdl", grouped=False
        )
        own = fit(Rows(rows), options).predictor
        labels = own.predict(rows).labels
        found[candidates] = np.where(labels < own.classes, labels, -1)
    members = found[:, None] == np.arange(found.max() + 1)
    large = [
        own.sum() >= fewest and _largest_share(batch, own) >= _LEAST_SHARE for own in members.T
    ]
    return np.asarray(members[:, np.array(large, bool)], np.float64)


def _continued(
    predictor: Predictor,
    total: float,
    batch: Batch,
    strange: Array,
    start: Array,
    result: FitResult,
) -> tuple[Mixture, Array]:
    """The mixture with components added from the memberships `start`, and all (n, K) memberships."""
    old, values = predictor.mixture, predictor.prepare(batch.rows).astype(np.float64)
    known, usable = len(old), ~np.isnan(predictor.log_densities(batch.rows))

    def memberships(mixture: Mixture) -> Array:
        found = replace(predictor, mixture=mixture, owners=None).predict(
            batch.rows, probabilities=True
        )
        shares = np.nan_to_num(found.probabilities) * (found.labels < len(mixture))[:, None]
        shares[strange, :known] = 0
        return np.asarray(shares)

    shares = np.column_stack([memberships(old), start])
    for _ in range(_ITERATIONS if start.size else 1):
        mixture = _pooled(old, total, values, shares * batch.weights[:, None], result)
        shares = memberships(mixture)
    if old.noise:
        left = batch.weights[usable] @ (1 - shares[usable].sum(axis=1)).clip(0)
        noise = (old.noise * total + left) / (total + batch.weights[usable].sum())
        mixture = mixture.with_noise(float(noise), old.noise_log_density)
    return mixture, shares


def _pooled(old: Mixture, total: float, values: Array, masses: Array, result: FitResult) -> Mixture:
    """The M-step: each component's stored statistics joined with those of its (n, K) new masses."""
    narrowest, parts = np.einsum("kii->ki", old.covariances).min(axis=0), []
    # New rows are seen at the fit's resolution, as the old were. Format 1 did not record it.
    blur = np.diag(
        narrowest / 100 if result.resolution is None else result.resolution**2 + narrowest / 1e4
    )
    for k, mass in enumerate(masses.T):
        rows, mass = values[mass > 1e-9 * mass.max()], mass[mass > 1e-9 * mass.max()]
        known = ~np.isnan(rows)
        guess = old.means[k] if k < len(old) else old.weights @ old.means
        mean = (mass @ np.where(known, rows, 0) + 1e-12 * guess) / (mass @ known + 1e-12)
        apart = np.where(known, rows - mean, 0)
        covariance = (apart.T * mass) @ apart / (mass.sum() + 1e-12) + blur
        own = Mixture(np.array([mass.sum() + 1e-12]), mean[None], covariance[None])
        if k < len(old):
            both = (
                np.r_[old.weights[k] * total, own.weights],
                np.stack([old.means[k], mean]),
                np.stack([old.covariances[k], covariance]),
            )
            own = Mixture(*both).pooled(np.arange(2))
        parts.append((own.weights, own.means, own.covariances))
    weights, means, covariances = map(np.concatenate, zip(*parts, strict=True))
    weights *= (1 - old.noise) / weights.sum()
    return Mixture(
        weights,
        means,
        _in_form(covariances, weights, result.covariance_type),
        old.noise,
        old.noise_log_density,
    )


def _in_form(covariances: Array, weights: Array, form: str) -> Array:
    identity, variances = np.eye(covariances.shape[1]), np.einsum("kii->ki", covariances)
    forms = {
        "tied": np.average(covariances, axis=0, weights=weights) + 0 * covariances,
        "diag": identity * variances[:, None],
        "spherical": identity * variances.mean(axis=1)[:, None, None],
    }
    return np.asarray(forms.get(form, covariances))


def _class_pieces(model: FittedModel) -> tuple[Predictor | None, Array]:
    """The legend's predictor if it has other Gaussians than the model's, and the class of each."""
    assert model.legend is not None
    own, labels = model.legend.predictor, model.legend.labels
    if own.mixture.dimension < model.mixture.dimension:  # Format 1 kept some without all columns.
        classes = {n: index for index, label in enumerate(labels) for n in label.components}
        return None, np.array([classes[number] for number in model.numbers.tolist()])
    owners = np.arange(own.classes) if own.owners is None else own.owners
    return None if np.array_equal(own.mixture.means, model.mixture.means) else own, owners


def _outlier_rule(
    model: FittedModel, predictor: Predictor, total: float, batch: Batch, densities: Array
) -> OutlierRule:
    """One under which the old rows and the new are explained as well as the old ones were."""
    old, rows = model.outliers or OutlierRule.of(model.predictor), draw(model.predictor, 1024)[0]
    # Sharing the weight with new components lowers the old rows' densities.
    change = np.median(predictor.log_densities(rows) - model.predictor.log_densities(rows))
    known, share = ~np.isnan(densities), OUTLIER_SHARE * min(1 + total / batch.weights.sum(), 5)
    own = np.quantile(densities[known], share, weights=batch.weights[known], method="inverted_cdf")
    added = len(predictor.mixture) > len(model.mixture)
    # A new component may be lighter or wider than the old ones, but stray rows set no threshold.
    least = OutlierRule.of(predictor).log_density - math.log(10)
    threshold = min(old.log_density + change, max(own, least) if added else math.inf)
    if len(predictor.columns) > len(model.predictor.columns):
        return OutlierRule(float(threshold))
    return replace(old, log_density=float(threshold))


def _numbered(model: FittedModel, old: Legend, classes: Predictor, added: int) -> Update:
    """Give the added components, which come last, their numbers, and each new class its label."""
    assert classes.owners is not None
    known, numbers = old.predictor.classes, model.numbers.tolist()
    labels, noise = list(old.labels[:known]), old.labels[known:]
    are_components = (
        all(label.components == [label.number] for label in labels) and not model.classes
    )
    unused = model.highest_number + 1
    next_label = unused if are_components else max(model.retired, *old.numbers.tolist()) + 1
    owners = classes.owners[len(classes.owners) - added :].tolist()
    for owner in owners:
        if owner == len(labels):
            number, noun = next_label + owner - known, "component" if are_components else "class"
            labels.append(
                Label(
                    number,
                    f"{noun} {number}",
                    distinct_colour(number),
                    None,
                    [unused + owner - known],
                )
            )
        numbers.append(labels[owner].components[0])
    pooled = [classes.mixture.pooled(classes.owners == index) for index in range(len(labels))]
    colours = mean_colours(model, pooled)
    labels[known:] = [
        replace(one, mean_colour=c) for one, c in zip(labels[known:], colours[known:], strict=True)
    ]
    if trained := model.classes:
        names = [*trained.names, *(label.name for label in labels[known:])]
        trained = replace(
            trained,
            names=names,
            numbers=[one.number for one in labels],
            owners=[*trained.owners, *owners],
        )
    model = replace(
        model,
        numbers=np.array(numbers),
        classes=trained,
        legend=Legend(classes, [*labels, *noise], pooled),
    )
    widened = sorted({labels[owner].number for owner in owners if owner < known})
    return Update(model, [label.number for label in labels[known:]], widened)
