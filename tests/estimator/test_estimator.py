"""The estimators as scikit-learn and Dask users meet them."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from naive import blobs
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_iris, load_wine
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from ebem_dist import EBEM, EBEMClassifier, EbemError

X, TRUTH = blobs(0, 6000, [[0, 0, 0], [3, 0, 1], [0, 4, 2]])
X = X * [1, 20, 0.1] + [5, 100, -3]
PRECISION = 1 / X.var(axis=0)
PRECISIONS = {
    "full": np.tile(np.diag(PRECISION), (3, 1, 1)),
    "tied": np.diag(PRECISION),
    "diag": np.tile(PRECISION, (3, 1)),
    "spherical": np.full(3, PRECISION.min()),
}


@parametrize_with_checks([EBEM(), EBEMClassifier(), EBEMClassifier(strategy="cluster")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("chunks", [None, 6000, 257, ((1, 0, 5998, 1), (2, 1))], ids=str)
@pytest.mark.parametrize("form", PRECISIONS)
def test_classical_em_equals_scikit_learn(form, chunks, client):
    options = {
        "covariance_type": form,
        "means_init": X[:3],
        "weights_init": [0.2, 0.3, 0.5],
        "precisions_init": PRECISIONS[form],
        "reg_covar": 1e-6,
        "tol": 0,
        "max_iter": 20,
    }
    theirs = GaussianMixture(3, **options).fit(X)
    with client.as_current():
        ours = EBEM(3, resolution=0, **options).fit(
            X if chunks is None else da.from_array(X, chunks)
        )
    for name in (
        "weights_",
        "means_",
        "covariances_",
        "precisions_",
        "precisions_cholesky_",
        "lower_bound_",
    ):
        expected = getattr(theirs, name)
        assert_allclose(
            getattr(ours, name), expected, rtol=1e-4, atol=1e-6 * np.abs(expected).max()
        )
    assert ours.n_iter_ == 20
    for name in ("bic", "aic", "score", "score_samples"):
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), rtol=1e-4)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("form", PRECISIONS)
def test_growth_under_each_covariance_type(form):
    x, _ = blobs(0, 2000, [[0, 0], [7, 0], [0, 30]])
    x = x if form == "spherical" else x * [1, 3]
    model, theirs = EBEM(covariance_type=form).fit(x), GaussianMixture(3, covariance_type=form)
    theirs.set_params(means_init=model.means_, tol=1e-8).fit(x)
    assert_allclose(model.covariances_, theirs.covariances_, rtol=1e-3, atol=1e-3, strict=True)


@pytest.mark.parametrize("form", ["tied", "diag", "spherical"])
def test_constrained_fits_are_as_likely_as_scikit_learns(form):
    x = load_wine().data
    theirs = GaussianMixture(4, covariance_type=form, n_init=5, random_state=0).fit(x)
    assert EBEM(4, covariance_type=form).fit(x).score(x) > theirs.score(x) - 0.01


@pytest.mark.parametrize("init", ["random", "k-means++"])
def test_classical_em_from_drawn_starts(init):
    model = EBEM(3, init_params=init, n_init=5).fit(X)
    assert model.score(X) == pytest.approx(EBEM(3).fit(X).score(X), abs=0.01)


def test_warm_start_goes_on_growing():
    x, truth = blobs(0, 3000, [[0, 0], [9, 0], [0, 9]])
    model = EBEM(warm_start=True).fit(x[truth < 2]).fit(x)
    assert (model.history_[0]["k"], model.n_components_) == (2, 3)


def test_partial_fit_keeps_numbers_and_appends_what_is_new(tmp_path):
    x, truth = blobs(0, 3000, [[9, 0], [9, 9], [0, 0]])
    model = EBEM().partial_fit(x[truth < 2][::2]).partial_fit(x[truth < 2][1::2])
    assert_allclose(model.means_, EBEM().fit(x[truth < 2]).means_, atol=1e-3)
    model.partial_fit(x).save(tmp_path / "model.zarr")
    assert_array_equal(model.predict(x), truth)
    assert_array_equal(EBEM.load(tmp_path / "model.zarr").predict_class(x), truth)
    assert EBEM(2).partial_fit(x[truth < 2]).partial_fit(x).n_components_ == 2


def test_a_chunked_data_array_is_a_dask_array():
    xarray = pytest.importorskip("xarray")
    lazy = xarray.DataArray(X, dims=["cell", "marker"]).chunk({"cell": 1000})
    model = EBEM().fit(lazy)
    assert_array_equal(model.predict(lazy).compute(), EBEM().fit_predict(X))


def test_a_transform_is_a_parameter_and_is_stored(tmp_path):
    x = np.exp(X / X.std(axis=0))
    model = clone(EBEM().set_params(transform="log")).fit(x)
    model.save(tmp_path / "model.zarr")
    assert_array_equal(EBEM.load(tmp_path / "model.zarr").predict(x), EBEM().fit_predict(X))


def test_samples_follow_the_model():
    model = EBEM().fit(X)
    rows, components = model.sample(60_000)
    assert_allclose(np.bincount(components) / 60_000, model.weights_, atol=0.01)
    assert_allclose(
        rows[components == 1].std(axis=0) ** 2, model.covariances_[1].diagonal(), rtol=0.05
    )


def test_save_and_load(tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = EBEM(covariance_type="diag").fit(frame)
    model.save(tmp_path / "model.zarr")
    loaded = EBEM.load(tmp_path / "model.zarr")
    assert_array_equal(loaded.covariances_, model.covariances_)
    assert loaded.history_ == model.history_
    assert_array_equal(loaded.predict(frame[["c", "a", "b"]]), model.predict(frame))
    assert_array_equal(loaded.predict_class(X), model.predict_class(frame))
    with pytest.raises(EbemError, match="no column 'b'"):
        loaded.predict(frame[["a", "c"]])


def test_pipeline_and_grid_search():
    x, y = load_iris(return_X_y=True)
    density = GridSearchCV(
        make_pipeline(StandardScaler(), EBEM()), {"ebem__n_components": [1, 3]}, cv=2
    )
    assert density.fit(X).best_params_ == {"ebem__n_components": 3}
    classes = make_pipeline(StandardScaler(), EBEMClassifier())
    search = GridSearchCV(classes, {"ebemclassifier__penalty": [0.5, 2]}, cv=3)
    assert search.fit(x[:, 2:], y).best_score_ > 0.95


@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 0},
        {"stop": "bic"},
        {"tol": -1},
        {"resolution": [1, 2]},
        {"init_params": "random"},
        {"means_init": [[1, 2]]},
    ],
    ids=str,
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        EBEM(**options).fit(X)


def test_dask_frames_fit_as_in_memory_and_predict_lazily():
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(w=TRUTH + 1)
    gaps = frame.index[frame.c > -3][:20]
    frame.loc[gaps, "b"] = frame.loc[gaps[:5], "a"] = np.nan
    lazy = dd.from_pandas(frame, npartitions=7)
    lazy, frame = lazy[lazy.c > -3], frame[frame.c > -3]
    columns = ["a", "b", "c"]
    near = EBEM().fit(frame[columns], sample_weight=frame.w)
    far = EBEM().fit(lazy[columns], sample_weight=lazy.w)
    assert_array_equal(far.means_, near.means_)
    values = frame[columns].fillna(frame.mean())
    assert_allclose(far.weights_ @ far.means_, np.average(values, 0, frame.w), rtol=0.01)
    assert not np.allclose(far.weights_ @ far.means_, values.mean(), rtol=0.03)
    for name in ("predict", "predict_class", "predict_proba", "score_samples"):
        result = getattr(far, name)(lazy[columns])
        assert isinstance(result, da.Array)
        assert_array_equal(result.compute(), getattr(near, name)(frame[columns]))
    assert far.bic(lazy[columns]) == pytest.approx(near.bic(frame[columns]))


def test_large_sorted_dask_arrays_are_fitted_whole(client):
    x, truth = blobs(0, 2_500_000, [[0, 0], [3, 0], [0, 3], [9, 9]])
    x = x[np.argsort(truth, kind="stable")].astype(np.float32)
    with client.as_current():
        model = EBEM().fit(da.from_array(x, (300_000, 2)))
    assert (model.n_components_, model.n_passes_ <= 8) == (4, True)
    start = {
        "means_init": model.means_,
        "weights_init": model.weights_,
        "precisions_init": model.precisions_,
    }
    assert abs(EBEM(max_iter=1, **start).fit(x).means_ - model.means_).max() < 0.001
