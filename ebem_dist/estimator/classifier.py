"""Classification by mixtures that choose their own size."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError, UsageError
from ebem_dist.estimator.inputs import checked_weights, unwrapped
from ebem_dist.estimator.parameters import Parameters
from ebem_dist.growth.fitting import Rows, fit
from ebem_dist.growth.supervised import fit_classes
from ebem_dist.mixture.summary import collapse, usable_weights


@dataclass(repr=False, eq=False, kw_only=True)
class EBEMClassifier(ClassifierMixin, Parameters):  # type: ignore[misc]
    """Predicts the class with the largest posterior under Gaussian mixtures.

    `strategy` is "per_class", for one mixture for each class, or "cluster", for one mixture of
    all points, with no fewer components than classes, of which each takes the class that it
    explains best. The other parameters are those of `EBEM`. A row with no value at all gets the
    classes' priors.

    Attributes
    ----------
    classes_, class_prior_ : the classes and their shares.
    n_components_, weights_, means_, covariances_ : of all components together.
    component_classes_ : each component's class.
    """

    strategy: str = "per_class"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if self.strategy not in ("per_class", "cluster"):
            raise UsageError(f"strategy is {self.strategy!r}. Give 'per_class' or 'cluster'.")
        options = self._options(noise=False)
        rows, y = validate_data(self, unwrapped(X), unwrapped(y), ensure_all_finite=False)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        weights = usable_weights(rows, checked_weights(unwrapped(sample_weight), len(rows)))
        weights = np.ones(len(rows)) if weights is None else weights
        if not weights.any():
            raise InputError("Every sample_weight is zero, or its row has no value.")
        rows, codes, weights = rows[weights > 0], codes[weights > 0], weights[weights > 0]
        self.class_prior_ = np.bincount(codes, weights, len(self.classes_)) / weights.sum()
        present = np.flatnonzero(self.class_prior_)
        if self.strategy == "per_class":
            classes = [collapse(rows[codes == code], weights[codes == code]) for code in present]
            result, owners = fit_classes(classes, options, self._threads)
            owners = present[owners]
        else:
            source, least = Rows(rows, weights, self._threads), len(present)
            options = replace(options, min_components=least, grouped=False)
            result = fit(source, options, threads=self._threads)
            shares = result.predictor.predict(rows, probabilities=True).probabilities
            shares = np.nan_to_num(shares)
            owners = np.array([np.bincount(codes, own * weights).argmax() for own in shares.T])
        mixture = result.predictor.mixture
        self._model = replace(result.predictor, owners=owners)
        self.n_components_, self.component_classes_ = len(mixture), self.classes_[owners]
        self.weights_, self.means_ = mixture.weights, mixture.means
        self.covariances_, self.n_iter_ = mixture.covariances, result.iterations
        return self

    def predict_proba(self, X: Any) -> Array:
        check_is_fitted(self, "_model")
        rows = validate_data(self, unwrapped(X), reset=False, ensure_all_finite=False)
        found = self._model.predict(
            rows, probabilities=True, threads=self._threads, device=self.device
        )
        probabilities = np.pad(
            found.probabilities, [(0, 0), (0, len(self.classes_) - self._model.classes)]
        )
        probabilities[found.labels < 0] = self.class_prior_
        return probabilities

    def predict(self, X: Any) -> Array:
        best = self.predict_proba(X).argmax(axis=1)
        result: Array = self.classes_[best]
        return result
