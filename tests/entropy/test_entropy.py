import naive
import numpy as np
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree

from ebem_dist import EbemError
from ebem_dist.entropy import ESTIMATORS, entropy, gaussianity_gap
from ebem_dist.entropy.neighbours import knn_entropy
from ebem_dist.entropy.parzen import parzen_entropy, parzen_rule_entropy
from ebem_dist.entropy.spanning import spanning_tree

each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS)


def normal(seed, n, d):
    return np.random.default_rng(seed).standard_normal((n, d))


@pytest.mark.parametrize("d", [1, 3, 9])
def test_neighbours_and_tree_equal_their_twins(d):
    x = normal(d, 150, d)
    assert knn_entropy(x) == pytest.approx(naive.knn_entropy(x), abs=1e-4)
    assert spanning_tree(x)[1].sum() == pytest.approx(
        minimum_spanning_tree(naive.distances(x)).sum()
    )


def test_parzen_equals_its_twin_and_descent_narrows_the_windows():
    x, _ = naive.blobs(0, 200, [[0, 0], [30, 0]])
    ordered = np.array(sorted(x.tolist()))
    widths = x.std(axis=0) * 100 ** (-1 / 6)
    right = naive.parzen_entropy(ordered[::2], ordered[1::2], widths)
    assert parzen_rule_entropy(x) == pytest.approx(right, abs=1e-4)
    assert parzen_entropy(x) < right - 0.5


@each_estimator
@pytest.mark.parametrize("d", [1, 3, 8])
def test_known_entropies(estimator, d):
    """An estimator that read nothing would be 0.46 too high for the two humps."""
    x = 7 + 3 * normal(0, 2000, d)
    gaussian = d * np.log(3 * np.sqrt(2 * np.pi * np.e))
    assert entropy(x, estimator) == pytest.approx(gaussian, abs=0.15)
    x[::2, -1] += 18
    assert entropy(x, estimator) == pytest.approx(gaussian + np.log(2), abs=0.3)


def test_few_points_show_distant_humps_in_four_dimensions():
    assert gaussianity_gap(naive.blobs(0, 100, [[0, 0, 0, 0], [20, 20, 0, 0]])[0]) > 1


@pytest.mark.parametrize("d", [13, 100, 500])
def test_the_gap_keeps_its_power_in_many_dimensions(d):
    spread, one_column = (
        np.random.default_rng(0).normal(0, 3, (3, d)),
        np.outer([0, 10], np.eye(d)[5]),
    )
    assert gaussianity_gap(naive.blobs(0, 1000, spread)[0]) > 1.5
    assert gaussianity_gap(naive.blobs(0, 8 * d + 1000, one_column)[0]) > 0.3
    assert abs(gaussianity_gap(normal(0, 1000, d))) < 0.1


@each_estimator
def test_the_gap_of_two_blobs_is_large_in_any_units(estimator):
    x, _ = naive.blobs(0, 1000, [[0, 0], [10, 0]])
    true, gap = np.log(26) / 2 - np.log(2), gaussianity_gap(x, estimator)
    assert gap == pytest.approx(true, abs=0.5 if estimator == "parzen-rule" else 0.15)
    assert gaussianity_gap(x * [1e-5, 1e4] + 3, estimator) == pytest.approx(gap, abs=1e-3)


def test_the_trimmed_tree_ignores_outliers():
    x = np.concatenate([normal(0, 980, 2), np.random.default_rng(1).uniform(-30, 30, (20, 2))])
    assert gaussianity_gap(x, "mst") > 1
    assert abs(gaussianity_gap(x, "kmst")) < 0.12


def test_bad_requests_are_explained():
    with pytest.raises(EbemError, match="distinct"):
        entropy(np.ones((100, 2)))
    with pytest.raises(EbemError, match="Use one of knn"):
        entropy(normal(0, 100, 2), "tree")


@each_estimator
def test_the_gap_has_no_bias_on_gaussians_and_sees_a_box(estimator):
    rng = np.random.default_rng(0)
    gaussians, boxes = rng.normal(size=(12, 1000, 2)), rng.random((12, 1000, 2))
    assert abs(np.mean([gaussianity_gap(x, estimator) for x in gaussians])) < 0.025
    true = np.log(2 * np.pi * np.e / 12)
    assert true / 3 < np.mean([gaussianity_gap(x, estimator) for x in boxes]) < true + 0.03
