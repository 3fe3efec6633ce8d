"""EBEM: a Gaussian mixture that chooses its number of components."""

import math
import os
import warnings
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError, UsageError
from ebem_dist.estimator import inputs, shapes
from ebem_dist.estimator.parameters import Parameters, in_python_terms, require
from ebem_dist.growth.fitting import Rows, RowSource, fit
from ebem_dist.growth.starts import STARTS
from ebem_dist.mixture.family import COVARIANCES, Family
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.model.classes import Grouping, grouping_of
from ebem_dist.model.legend import legend_of
from ebem_dist.model.record import FittedModel
from ebem_dist.model.updates import Batch, updated
from ebem_dist.settings import SETTINGS
from ebem_dist.store.model_schema import step_facts
from ebem_dist.store.models import load_model, save_model

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(repr=False, eq=False, kw_only=True)
class EBEM(DensityMixin, Parameters):  # type: ignore[misc]
    """A Gaussian mixture that grows from one component until more do not pay.

    It takes NumPy arrays, pandas frames, and Dask arrays and frames, for which it predicts
    lazily. A row with missing values (NaN) is fitted and predicted from those that it has.

    Parameters
    ----------
    n_components : exactly this many components. By default the number is chosen.
    max_components : the cap on the chosen number; `stop_reason_` says when it was reached.
    covariance_type : "full", "tied", "diag", "spherical", or "auto", which is full unless there
        are so few points that a simpler form describes them more briefly. Under "auto", many
        columns are fitted in a projection.
    stop : "mdl", "mmdl" or "mml" for the shortest description; "gap" or "ratio" for a
        Gaussianity under `threshold`.
    penalty : the factor of the length criteria. More gives fewer components.
    min_gain : the nats per point of its component that a split must gain on large data.
    entropy : "knn", "mst", "kmst", "parzen" or "parzen-rule".
    split : "likelihood", "principal" or "spectral".
    growth, R, m0 : "split", or "sequential", which adds a component for the points whose density
        is under the largest over `R` while there are `m0` of them.
    noise : whether there is a uniform component. By default, if K is chosen and it pays.
    select_features : leave out the columns that add nothing to the clustering.
    transform : "arcsinh", "arcsinh:COFACTOR", "log" or "none", for all columns or for each. Means,
        covariances and densities are then those of the transformed values.
    resolution : the σ, for all columns or for each, under which detail is ignored. By default,
        half the step of the values' lattice, or what spreads out a pile of equal values.
    reg_covar : added to the variances. By default a negligible share of each column's.
    tol, max_iter : of each run of EM.
    weights_init, means_init, precisions_init : classical EM from this start.
    init_params, n_init : "ebem" to grow; "random" or "k-means++" for the best of `n_init` runs of
        classical EM.
    warm_start : go on from the last fit.
    random_state : seeds the samples; None for a different result each time.
    n_jobs : threads; by default one for each core.
    device : "cpu", "cuda", or "auto", which takes a GPU where one pays.

    Attributes
    ----------
    n_components_, weights_, means_, covariances_, precisions_, precisions_cholesky_,
    converged_, n_iter_, lower_bound_ : as in GaussianMixture. The weights sum to one.
    noise_weight_ : the share of the uniform component, by which all others are scaled down.
    n_classes_, component_classes_ : the clusters that the components form.
    label_numbers_ : each component's label in a store whose components are not grouped.
    history_ : a dict for each step: "move", "k", "log_likelihood", "gaussianity", "gaps", "noise".
    stop_reason_, covariance_type_ : why growth ended, and the form that was used.
    notes_ : sentences on what the fit decided by itself, and on what to try.
    selected_features_, feature_gains_ : the columns in use, and with `select_features`, the
        nats per point that each column adds.
    """

    weights_init: Any = None
    means_init: Any = None
    precisions_init: Any = None
    init_params: str = "ebem"
    n_init: int = 1
    warm_start: bool = False

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        warm = self.warm_start and hasattr(self, "_fitted")
        require("n_init", self.n_init, Integral, 1)
        if self.init_params != "ebem" and not (self.init_params in STARTS and self.n_components):
            raise UsageError(
                f"init_params is {self.init_params!r}. "
                f"Give 'ebem', or {' or '.join(map(repr, STARTS))} with n_components."
            )
        options = self._options(init=self.init_params, n_init=self.n_init)
        source = self._source(X, sample_weight, reset=not warm)
        summary = source.summary(options.seed)
        if sample_weight is not None and not summary.size:
            raise InputError("Every sample_weight is zero, or its row has no value.")
        if warm:
            options = self._options(start=self._fitted.mixture)
        elif start := shapes.start(self, summary):
            options = self._options(start=start, n_components=len(start))
        result = fit(source, options, threads=self._threads, summary=summary)
        numerals = [str(index + 1) for index in range(self.n_features_in_)]
        fitted = FittedModel.of(result, list(getattr(self, "feature_names_in_", numerals)))
        self._adopt(replace(fitted, total=summary.total))
        self._by_name = False
        if result.doubtful:
            warnings.warn(self.notes_[0], ConvergenceWarning, stacklevel=2)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in a further batch. Components and classes keep their numbers, and new ones follow."""
        if not hasattr(self, "_fitted"):
            return self.fit(X, y, sample_weight)
        summary = self._source(X, sample_weight, reset=False).summary(self._options().seed)
        if not summary.size:
            return self
        batch, model = Batch.of(summary), self._fitted
        if self.n_components is not None:
            batch = replace(batch, drifts=np.zeros(1, bool))
        model = model if model.legend else replace(model, legend=legend_of(model, ["auto"]))
        self._adopt(updated(model, batch).model)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, y, sample_weight).predict(X)

    def predict(self, X: Any) -> Any:
        """Each row's component, from 0; -1 for noise or a row with no value."""
        return self._apply(X, _labels, self._model, np.intp)

    def predict_class(self, X: Any, n_classes: int | None = None) -> Any:
        """Each row's cluster of components, from 0, out of `n_classes` if that is given."""
        check_is_fitted(self, "_fitted")
        if n_classes is not None:
            require("n_classes", n_classes, Integral, 1)
        grouping = self._grouping if n_classes is None else grouping_of(self._fitted, n_classes)
        return self._apply(X, _labels, grouping.model, np.intp)

    def predict_proba(self, X: Any) -> Any:
        """(n, K) probabilities of the components, given that the row is not noise."""
        return self._apply(X, _probabilities, self._model, np.float64, self.n_components_)

    def score_samples(self, X: Any) -> Any:
        """Each row's log-density in the selected features."""
        return self._apply(X, _densities, self._model, np.float64)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-density of the rows that have one."""
        likelihood, count = self._likelihood(X, sample_weight)
        return likelihood / count

    def bic(self, X: Any) -> float:
        likelihood, count = self._likelihood(X)
        return self._n_parameters() * math.log(count) - 2 * likelihood

    def aic(self, X: Any) -> float:
        return 2 * self._n_parameters() - 2 * self._likelihood(X)[0]

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Rows drawn from the Gaussians, and the component of each."""
        mixture, rng = self._model.mixture, check_random_state(self.random_state)
        require("n_samples", n_samples, Integral, 1)
        counts = rng.multinomial(n_samples, self.weights_)
        parts = zip(mixture.means, np.linalg.cholesky(mixture.covariances), counts, strict=True)
        rows = [mean + rng.standard_normal((n, len(mean))) @ root.T for mean, root, n in parts]
        return self._model.original(np.concatenate(rows)), np.repeat(np.arange(len(counts)), counts)

    def plot(self, X: Any = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the Gaussians, numbered as `predict` numbers them, over the rows of X if given."""
        from ebem_dist.display.plots import plot_model

        shown, width = self._shown, self.n_features_in_
        rows = None if X is None else self._apply(X, _prepared, self._model, np.float64, width)
        return plot_model(shown, rows, ax)

    def plot_history(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the log-likelihood and the Gaussianity against K."""
        from ebem_dist.display.plots import plot_history

        return plot_history(self._shown, ax)

    def _repr_html_(self) -> str:
        from ebem_dist.display.markup import model_html

        return model_html(self._shown) if hasattr(self, "_fitted") else str(super()._repr_html_())

    def _repr_mimebundle_(self, **options: Any) -> Any:
        if not hasattr(self, "_fitted"):
            return super()._repr_mimebundle_(**options)
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a store, which `load` and `ebem label --model` read."""
        check_is_fitted(self)
        save_model(self._fitted, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The model of any store that has one."""
        return cls.of(load_model(path)[0])

    @classmethod
    def of(cls, fitted: FittedModel) -> Self:
        """The estimator for a model that was fitted elsewhere."""
        estimator: Self = cls().set_params(covariance_type=fitted.shape)
        estimator.n_features_in_ = len(fitted.names)
        estimator._adopt(fitted)
        estimator._by_name = not all(name.isdigit() for name in fitted.names)
        return estimator

    @property
    def precisions_cholesky_(self) -> Array:
        whiteners = self._model.mixture.factors.whiteners
        return shapes.narrow(math.sqrt(2) * whiteners.transpose(0, 2, 1), self._fitted.shape)

    @property
    def precisions_(self) -> Array:
        whiteners = self._model.mixture.factors.whiteners
        return shapes.narrow(2 * whiteners.transpose(0, 2, 1) @ whiteners, self._fitted.shape)

    @property
    def _model(self) -> Predictor:
        check_is_fitted(self, "_fitted")
        return self._fitted.predictor

    @property
    def _shown(self) -> FittedModel:
        numbers = np.arange(len(self._model.mixture))
        return replace(self._fitted, numbers=numbers)

    def _adopt(self, fitted: FittedModel) -> None:
        self._fitted = fitted = replace(fitted, shape=self.covariance_type)
        result, mixture = fitted.fit, fitted.mixture
        self._grouping = _clusters(fitted)
        self.n_components_, self.n_classes_ = len(mixture), self._grouping.model.classes
        self.weights_, self.noise_weight_ = mixture.weights / mixture.weights.sum(), mixture.noise
        self.means_ = mixture.means.copy()
        self.covariances_ = shapes.narrow(mixture.covariances, fitted.shape).copy()
        self.component_classes_, self.label_numbers_ = self._grouping.classes, fitted.numbers
        self.converged_, self.n_iter_ = result.converged, result.iterations
        self.lower_bound_, self.stop_reason_ = result.log_likelihood, result.reason
        self.covariance_type_, self.n_passes_ = result.covariance_type, result.passes
        self.selected_features_, self.feature_gains_ = (
            result.predictor.columns,
            result.feature_gains,
        )
        self.notes_ = [in_python_terms(note) for note in result.notes]
        self.history_ = [step_facts(step) for step in result.history]

    def _source(self, X: Any, weights: Any, reset: bool) -> RowSource:
        if reset:
            self._by_name = False
        X, weights = inputs.unwrapped(X), inputs.unwrapped(weights)
        if inputs.is_lazy(X):
            self._rows(inputs.stand_in(X), reset)
            return inputs.lazy_source(X, weights, self._threads)
        rows = self._rows(X, reset)
        return Rows(rows, inputs.checked_weights(weights, len(rows)), self._threads)

    def _rows(self, X: Any, reset: bool = False) -> Array:
        if self._by_name and hasattr(X, "columns"):
            X = X.to_numpy(np.float64)
        rows: Array = validate_data(self, X, reset=reset, ensure_all_finite=False)
        return rows

    def _apply(
        self, X: Any, function: Any, model: Predictor, dtype: Any, width: int | None = None
    ) -> Any:
        X = inputs.unwrapped(X)
        if self._by_name and hasattr(X, "columns"):
            if absent := [name for name in self._fitted.names if name not in X.columns]:
                raise InputError(f"X has no column {absent[0]!r}, which the model needs. Add it.")
            X = X[list(self._fitted.names)]
        device = SETTINGS["device"].check(self.device, "device")
        if not inputs.is_lazy(X):
            return function(model, self._rows(X), threads=self._threads, device=device)
        self._rows(inputs.stand_in(X))
        return inputs.lazily(partial(function, model, device=device), X, dtype, width)

    def _likelihood(self, X: Any, weights: Any = None) -> tuple[float, float]:
        densities = self.score_samples(X)
        weights = ~np.isnan(densities) * (1.0 if weights is None else inputs.unwrapped(weights))
        return float(np.nansum(densities * weights)), float(weights.sum())

    def _n_parameters(self) -> int:
        model, blank = self._model, np.zeros(self._model.reduced.dimension)
        family = Family(COVARIANCES[self.covariance_type_], blank, blank)
        return family.parameters(len(model.mixture)) + bool(model.mixture.noise)


def _clusters(fitted: FittedModel) -> Grouping:
    """A cut of the tree, or after an update the classes that have kept their numbers."""
    if fitted.legend is None or fitted.fit.history[-1].move != "update":
        return grouping_of(fitted, None)
    classes, means = fitted.legend.predictor, fitted.predictor.original(fitted.mixture.means)
    return Grouping(classes.predict(means, probabilities=True).probabilities.argmax(1), classes)


def _prepared(model: Predictor, rows: Array, **where: Any) -> Array:
    return model.prepare(rows)


def _labels(model: Predictor, rows: Array, **where: Any) -> Array:
    labels = model.predict(rows, **where).labels
    if model.mixture.noise:
        labels[labels == model.classes] = -1
    return labels


def _probabilities(model: Predictor, rows: Array, **where: Any) -> Array:
    return model.predict(rows, probabilities=True, **where).probabilities


def _densities(model: Predictor, rows: Array, **where: Any) -> Array:
    return model.predict(rows, densities=True, **where).log_densities
