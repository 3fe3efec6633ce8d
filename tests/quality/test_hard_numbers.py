"""Small numeric inputs that break other tools."""

import numpy as np
import pytest
from naive import blobs
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from ebem_dist import EBEM

TWO, TRUTH = blobs(0, 1000, [[0, 0], [10, 0]])


@pytest.mark.parametrize(
    ("columns", "extra"), [([0], [0, 0]), ([0, 1], [0]), ([0, 1], [2]), ([0, 1], [3])], ids=str
)
def test_redundant_columns_change_nothing(columns, extra):
    x = np.c_[TWO, np.full(1000, 7.0), TWO @ [0.3, -2]].astype(np.float32)
    plain, wide = EBEM().fit(x[:, columns]), EBEM().fit(x[:, columns + extra])
    assert_array_equal(wide.predict(x[:, columns + extra]), plain.predict(x[:, columns]))
    assert wide.means_.shape == (2, len(columns + extra))
    assert_allclose(wide.weights_ @ wide.means_, x[:, columns + extra].mean(axis=0), atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_rounded_values_are_one_component(seed):
    x = np.random.default_rng(seed).normal(100, 1, (500, 1)).round()
    assert EBEM().fit(x).n_components_ == EBEM().fit(x / 10).n_components_ == 1


@pytest.mark.parametrize(
    ("factor", "shift"), [(1e-5, 0), (1e8, 0), (1, 1e9), ([1, 1e6], 0), ([1e6, 1], 0), (1e-100, 0)]
)
def test_units_do_not_matter(factor, shift):
    assert_array_equal(EBEM().fit_predict(TWO * factor + shift), TRUTH)


@pytest.mark.parametrize("k", [None, 5])
@pytest.mark.parametrize(
    "distinct", [[[255, 255]], [[0, 0], [255, 9]], [[0.5, 1.5], [3.25, 1], [9, 7.1]]]
)
@pytest.mark.parametrize("copies", [1, 200])
def test_no_more_components_than_distinct_points(distinct, copies, k):
    model = EBEM(k).fit(np.repeat(distinct, copies, axis=0))
    assert model.n_components_ <= len(distinct)
    if k or copies > 1:
        assert_allclose(model.means_, distinct, atol=1e-4)


def test_a_clipped_value_does_not_distort_the_rest():
    x = np.r_[np.zeros(1000), np.random.default_rng(0).normal([50, 120], 8, (1500, 2)).ravel()]
    for values in (x, x.round()):
        model = EBEM().fit(values[:, None])
        assert_allclose(model.means_[:, 0], [0, 50, 120], atol=0.6)
        assert_allclose(np.sqrt(model.covariances_[1:, 0, 0]), 8, rtol=0.05)


def test_a_sentinel_value_does_not_hide_the_clusters():
    x = np.r_[TWO, [[1e30, -9999]]]
    assert adjusted_rand_score(TRUTH, EBEM().fit_predict(x)[:-1]) == 1


def test_weights_are_copies():
    weights = np.random.default_rng(0).choice([0, 1, 1, 3], 1000)
    weighted, copied = (
        EBEM().fit(TWO, sample_weight=weights),
        EBEM().fit(TWO.repeat(weights, axis=0)),
    )
    assert_array_equal(weighted.means_, copied.means_)
    assert_array_equal(weighted.covariances_, copied.covariances_)


@pytest.mark.parametrize("scale", [1e-6, 1, 1000])
@pytest.mark.parametrize("n", [1000, 700_000])
def test_the_scale_of_weights_does_not_choose_k(n, scale):
    x, _ = blobs(0, n, [[0, 0], [6, 0], [0, 6]])
    weights = scale * np.random.default_rng(0).integers(1, 6, n)
    assert EBEM().fit(x, sample_weight=weights).n_components_ == 3


@pytest.mark.parametrize("angle", [0, 0.6])
def test_parallel_thin_clusters(angle):
    x, truth = blobs(0, 2000, [[0, 8 * i] for i in range(4)])
    x = (x * [60, 1]) @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    assert adjusted_rand_score(truth, EBEM().fit_predict(x)) > 0.99


def test_k_does_not_grow_with_the_data():
    def banana(n):
        x = np.random.default_rng(n).standard_normal((n, 2), np.float32)
        x[:, 1] += 0.4 * x[:, 0] ** 2
        return x

    assert np.ptp([EBEM().fit(banana(10**power)).n_components_ for power in (5, 6, 7)]) <= 1


def test_numbers_do_not_depend_on_the_seed_or_the_order():
    x, _ = blobs(0, 1500, [[0, 9], [9, 0], [0, 0]])
    first = EBEM().fit(x).predict(x)
    assert_array_equal(EBEM(random_state=7).fit(x[::-1]).predict(x), first)


def test_rows_with_no_value_are_left_out():
    x = np.r_[TWO, [[np.nan, np.nan], [-np.inf, np.inf]]]
    model = EBEM().fit(x)
    assert_array_equal(model.means_, EBEM().fit(TWO).means_)
    assert_array_equal(model.predict(x), [*TRUTH, -1, -1])
    assert model.score(x) == pytest.approx(model.score(TWO))
