"""Data as people bring them: many bands, fill values, piles of zeros and missing cells."""

import numpy as np
import pytest
from naive import blobs
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from ebem_dist import EBEM, EbemError
from ebem_dist.growth.fitting import Rows, fit
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.result import Stop

THREE, TRUTH = blobs(0, 3000, [[0, 0], [8, 8], [16, 16]])


def pixels(rows, **more):
    return fit(Rows(rows), FitOptions(pixels=True, stop="gap", max_components=16, **more))


def agrees(truth, labels):
    return adjusted_rand_score(truth, labels) > 0.95


@pytest.mark.parametrize("bands", [3, 6, 13, 32, 33, 60, 200, 500])
def test_five_materials_are_five_at_any_number_of_bands(bands):
    rng = np.random.default_rng(bands)
    rows, truth = blobs(0, 48 * 48, rng.uniform(500, 4000, (5, bands)), 30)
    rows = rows.astype(np.uint16)
    for predictor in (pixels(rows).predictor, fit(Rows(rows), FitOptions()).predictor):
        assert len(predictor.mixture) == 5
        assert agrees(truth, predictor.predict(rows).labels)


@pytest.mark.parametrize("share", [0.02, 0.6])
@pytest.mark.parametrize("hot", [(65535, 65536), (4095, 4096), (20000, 65536)], ids=str)
def test_saturated_pixels_leave_the_materials_apart(share, hot):
    rng = np.random.default_rng(1)
    rows, truth = blobs(0, 9000, [[300], [600], [900]], 25)
    dim = rng.random(9000) > (share if np.ptp(hot) == 1 else share / 12)
    rows = np.where(dim[:, None], rows, rng.integers(*hot, rows.shape)).astype(np.uint16)
    labels = pixels(rows).predictor.predict(rows).labels
    assert agrees(truth[dim], labels[dim])
    assert labels[~dim].min() > labels[dim].max()


def test_of_redundant_channels_the_one_that_differs_most_is_kept():
    rows = np.repeat([[100, 20], [101, 220]], 500, axis=0).astype(np.uint8)
    assert len(pixels(rows, resolution=2).predictor.mixture) == 2


def test_a_small_distant_material_is_found():
    rows = blobs(0, 3600, [[0, 0, 0], [20, 0, 0], [0, 20, 0]])[0]
    rows[:25] = blobs(1, 25, [[0, 0, 11]])[0]
    assert len(pixels(rows).predictor.mixture) == 4


def test_noise_among_pixels_takes_no_material():
    rows = blobs(0, 6000, [[40, 40, 90], [200, 60, 50], [90, 200, 110], [220, 220, 230]], 4)[0]
    rows[:120] = np.random.default_rng(0).uniform(0, 255, (120, 3))
    mixture = pixels(rows.astype(np.uint8), noise=True).predictor.mixture
    assert (len(mixture), mixture.noise) == (4, pytest.approx(0.02, abs=0.005))


def test_hot_cells_in_many_bands_add_no_components():
    rng = np.random.default_rng(0)
    rows, truth = blobs(0, 4000, rng.uniform(200, 900, (3, 12)), 25)
    rows = np.where(rng.random(rows.shape) < 0.01, 65535, rows).astype(np.uint16)
    predictor = pixels(rows).predictor
    assert len(predictor.mixture) == 3
    assert agrees(truth, predictor.predict(rows).labels)


@pytest.mark.parametrize("fill", [9.96921e36, -9999, 999.9, 1.7976931348623157e308, -3.4e38])
@pytest.mark.parametrize("count", [1, 30, 1500])
def test_fill_values_count_as_missing(fill, count):
    x = THREE.copy()
    x[:count], x[-count:, 1] = fill, fill
    model = EBEM().fit(x)
    labels = model.predict(x)
    assert (model.n_components_, set(labels[:count])) == (3, {-1})
    assert agrees(TRUTH[count:], labels[count:])
    assert f"{fill:g}" in model.notes_[0]


@pytest.mark.parametrize("fill", [-999, 9.96921e36])
def test_a_fill_value_among_codes_counts_as_missing(fill):
    x = np.c_[THREE, np.where(np.arange(3000) % 20, TRUTH % 2, fill)]
    assert agrees(TRUTH, EBEM().fit_predict(x))


def test_a_customary_fill_value_among_the_data_is_a_value():
    x = (THREE * 62).round()
    assert (x == 999).any()
    assert EBEM().fit(x).notes_ == []


def counts(background, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 3, 3000)
    rates = np.where(np.repeat(np.eye(3), 2, axis=1), 80, background)[truth]
    return rng.poisson(rates * rng.lognormal(0, 0.3, rates.shape)), truth


@pytest.mark.parametrize("background", [0.05, 0.7, 3])
def test_piles_of_zeros_get_no_components(background):
    raw, truth = counts(background)
    x = np.arcsinh(raw / 5)
    model = EBEM().fit(x)
    assert model.n_components_ <= 4
    assert agrees(truth, model.predict_class(x))


def test_values_clipped_at_zero_get_no_components():
    x, truth = blobs(0, 6000, 6 * np.eye(6)[:3])
    model = EBEM().fit(x.clip(0))
    assert agrees(truth, model.predict_class(x.clip(0)))


def test_a_transform_is_fitted_and_applied():
    raw, _ = counts(3)
    by_hand = np.c_[np.arcsinh(raw[:, :4] / 7), np.log(raw[:, 4] + 1), raw[:, 5]]
    raw[:, 4] += 1
    model, twin = EBEM(transform=["arcsinh:7"] * 4 + ["log", "none"]), EBEM().fit(by_hand)
    assert_allclose(model.fit(raw).means_, twin.means_, rtol=1e-6)
    assert_allclose(model.score_samples(raw), twin.score_samples(by_hand), rtol=1e-4)
    assert_allclose(np.median(model.sample(9000)[0], axis=0), np.median(raw, axis=0), atol=1.5)


@pytest.mark.parametrize(
    ("transform", "message"),
    [("log", "feature 1 has values of zero"), ("arcsinh:0", "positive"), (["log"], "1 values")],
)
def test_a_wrong_transform_is_explained(transform, message):
    with pytest.raises(EbemError, match=message):
        EBEM(transform=transform).fit(THREE)


@pytest.mark.parametrize(("n", "d", "telling"), [(60, 100, 30), (40, 1000, 100), (3000, 150, 1)])
def test_wide_data_in_any_order_and_units(n, d, telling):
    rng = np.random.default_rng(0)
    x, truth = rng.normal(size=(n, d)), np.arange(n) % 2
    x[:, -telling:] += 7 * truth[:, None]
    other = x[:, rng.permutation(d)] * rng.lognormal(0, 3, d)
    for rows in (x, other):
        model = EBEM().fit(rows)
        assert agrees(truth, model.predict(rows))
        assert model.means_.shape == (2, d)
        assert "directions" in model.notes_[0]


def test_few_rows_that_differ_in_one_of_many_columns():
    x, truth = blobs(0, 120, np.outer([0, 7, 14], np.eye(13)[5]))
    assert agrees(truth, EBEM().fit_predict(x))


def test_columns_that_are_principal_components_already():
    x, truth = blobs(0, 2000, np.random.default_rng(0).normal(0, 1.5, (8, 50)))
    x -= x.mean(axis=0)
    assert agrees(truth, EBEM().fit_predict(x @ np.linalg.svd(x, full_matrices=False)[2].T))


@pytest.mark.parametrize(("d", "share"), [(2, 0.2), (20, 0.05), (20, 0.4), (100, 0.2)])
def test_rows_with_missing_cells_are_fitted_and_labelled(d, share):
    rng = np.random.default_rng(0)
    centres = [[0, 8], [8, 16], [16, 0]] if d == 2 else rng.normal(0, 4, (3, d))
    x, truth = blobs(0, 3000, centres)
    x[rng.random(x.shape) < share] = np.nan
    model, some = EBEM().fit(x), ~np.isnan(x).all(axis=1)
    labels = model.predict(x)
    assert model.n_components_ == 3
    assert agrees(truth[some], labels[some])
    order = [np.bincount(labels[(truth == k) & (labels >= 0)]).argmax() for k in range(3)]
    assert_allclose(model.means_[order], centres, atol=0.25)


@pytest.mark.parametrize("present", [0, 6])
def test_an_empty_column_is_left_out(present):
    x = np.c_[THREE[:, 0], np.full(3000, np.nan), THREE[:, 1]]
    x[:present, 1] = np.arange(present)
    for result in (fit(Rows(x), FitOptions()), pixels(x)):
        assert agrees(TRUTH, result.predictor.predict(x).labels)
        assert "missing in feature 2" in result.notes[0]


def test_a_cluster_that_lacks_a_column_is_one_component():
    x = THREE.copy()
    x[TRUTH == 1, 1] = np.nan
    assert agrees(TRUTH, EBEM().fit_predict(x))


def test_mostly_masked_rows_still_give_a_full_sample():
    x = np.full((2_000_000, 2), np.nan, np.float32)
    x[::1000] = THREE[:2000]
    assert len(Rows(x).summary(0).rows) == 2000


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (THREE[TRUTH == 0], {}, "Only one component .* n_components"),
        (THREE, {"max_components": 2}, "cap of 2 .* max_components"),
        (np.repeat(THREE[:4], 9, axis=0), {"n_components": 9}, "Only 4 of the 9"),
    ],
    ids=["one", "cap", "fewer"],
)
def test_a_useless_result_says_so(x, options, message):
    with pytest.warns(ConvergenceWarning, match=message):
        EBEM(**options).fit(x)


@pytest.mark.parametrize("kind", [{}, {"pixels": True, "stop": "gap"}], ids=["points", "pixels"])
def test_growth_goes_on_to_the_fewest_components_wanted(kind):
    few, many = (fit(Rows(THREE), FitOptions(min_components=n, **kind)) for n in (2, 6))
    assert_array_equal([len(few.predictor.mixture), len(many.predictor.mixture)], [3, 6])
    assert (many.stop, many.doubtful, few.doubtful) == (Stop.MINIMUM, False, False)
