"""The tree of classes of point sets, and its cuts."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.cluster import hierarchy
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from ebem_dist.errors import UsageError
from ebem_dist.grouping.borders import Borders, Pieces
from ebem_dist.grouping.graph import Graph
from ebem_dist.grouping.merging import merge, top_nodes
from ebem_dist.grouping.parts import halves, lifted
from ebem_dist.grouping.tree import ClassTree, class_tree
from ebem_dist.growth.fitting import Rows, fit
from ebem_dist.growth.options import FitOptions
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.model.classes import grouping_of, pooled_classes, tree_of
from ebem_dist.model.record import FittedModel


def gaussians(centres, sizes, widths=1.0, seed=0):
    centres = np.array(centres, float)
    truth = np.repeat(np.arange(len(centres)), sizes)
    noise = np.random.default_rng(seed).standard_normal(centres[truth].shape)
    return centres[truth] + np.broadcast_to(widths, len(centres))[truth, None] * noise, truth


def counts_with_zeros():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 3, 3000)
    rates = np.where(np.repeat(np.eye(3), 2, axis=1), 80, 0.7)[truth]
    return np.arcsinh(rng.poisson(rates * rng.lognormal(0, 0.3, rates.shape)) / 5), truth


def slabs():
    x = np.random.default_rng(0).uniform(0, [2, 3], (1600, 2))
    truth = np.arange(1600) % 2
    return x + np.outer(truth, [2.4, 0]), truth


def tree_for(x, weights=None, **options):
    return fit(Rows(x, weights), FitOptions(**options)).tree


def agreement(tree, x, truth, count=None):
    return adjusted_rand_score(truth, tree.cut(count).predict(x).labels)


def model_of(weights, means, variances):
    means = np.array(means, float)
    covariances = np.array([np.diag(v) for v in np.broadcast_to(variances, means.shape)], float)
    return Predictor.of(Mixture(np.array(weights, float), means, covariances))


SETS = {
    "moons": lambda: make_moons(800, noise=0.06, random_state=0),
    "rings": lambda: make_circles(1000, noise=0.04, factor=0.5, random_state=0),
    "slabs": slabs,
    "counts with zeros": counts_with_zeros,
    "near pairs far apart": lambda: gaussians([[0, 0], [7, 0], [90, 0], [90, 7]], 200),
    "unequal": lambda: gaussians([[0, 0], [12, 0], [0, 12]], [3000, 200, 50], [2, 0.6, 0.5]),
    "on a line": lambda: gaussians([[0], [7], [30]], 150),
    "forty columns": lambda: gaussians(12 * np.eye(40)[:4], 1000),
    "projected": lambda: gaussians(2 * np.random.default_rng(1).normal(size=(4, 100)), 150),
}


@pytest.mark.parametrize("name", SETS)
def test_clusters_are_found_and_counted(name):
    x, truth = SETS[name]()
    tree = tree_for(x)
    assert tree.count == truth.max() + 1
    assert agreement(tree, x, truth) > 0.98


@pytest.mark.parametrize("d", [1, 2, 5])
@pytest.mark.parametrize("kind", ["normal", "uniform", "lognormal", "laplace"])
def test_one_hump_is_one_class(kind, d):
    assert tree_for(getattr(np.random.default_rng(0), kind)(size=(3000, d))).count == 1


@pytest.mark.parametrize(("common", "rare"), [(300, 6), (100_000, 30)])
def test_a_rare_distant_cluster_is_a_class(common, rare):
    x, truth = gaussians([[0, 0], [40, 0]], [common, rare])
    model = model_of([1 - rare / len(x), rare / len(x)], [[0, 0], [40, 0]], 1)
    np.testing.assert_array_equal(class_tree(model, x).cut().predict(x).labels, truth)


@pytest.mark.parametrize(("d", "count"), [(4, 1), (20, 2)])
def test_components_without_a_valley_stay_apart_only_in_sparse_wide_data(d, count):
    x, _ = gaussians(np.zeros((2, d)), 300, [1, 2])
    assert class_tree(model_of([0.5, 0.5], np.zeros((2, d)), [[1], [4]]), x).count == count


def test_a_count_is_not_spent_on_a_few_outliers():
    x, truth = gaussians([[0, 0], [5.5, 0], [0, 40]], [1000, 1000, 4])
    model = model_of(np.bincount(truth) / len(x), [[0, 0], [5.5, 0], [0, 40]], 1)
    tree = class_tree(model, x)
    assert tree.count == 3
    assert agreement(tree, x[truth < 2], truth[truth < 2], 2) > 0.97


def test_a_component_over_two_clusters_is_divided_in_all_columns():
    x, truth = gaussians([[0, 0], [10, 0], [5, 30]], 300)
    x = np.column_stack([x, x[:, 0] - x[:, 1]])
    tree = tree_for(x, n_components=2)
    assert len(tree.leaves.columns) == 2
    assert sorted(np.bincount(tree.components)) == [1, 2]
    assert agreement(tree, x, truth) > 0.99
    labels = tree.leaves.predict(x).labels
    means = [x[labels == leaf].mean(axis=0) for leaf in range(3)]
    np.testing.assert_allclose(tree.leaves.mixture.means, means, atol=0.1)


@pytest.mark.parametrize("name", ["moons", "near pairs far apart"])
def test_the_linkage_is_scipys_and_each_cut_divides_the_one_before(name):
    tree = tree_for(SETS[name]()[0])
    assert hierarchy.is_valid_linkage(tree.linkage)
    assert hierarchy.is_monotonic(tree.linkage)
    numbered = tree.linkage.copy()
    numbered[:, 2] = np.arange(len(numbered))  # SciPy cuts by height, and ours may tie.
    for count in range(1, tree.most + 1):
        theirs = hierarchy.cut_tree(numbered, count)[:, 0]
        assert adjusted_rand_score(theirs, tree.owners(count)) == 1
        assert tree.cut(count).classes == count


def test_units_order_and_weights_change_nothing():
    x, _ = SETS["moons"]()
    labels = tree_for(x).cut().predict(x).labels
    stretched = x * [1e6, 1e-5] + [1e9, 0]
    np.testing.assert_array_equal(tree_for(stretched).cut().predict(stretched).labels, labels)
    np.testing.assert_array_equal(tree_for(x[::-1]).linkage, tree_for(x).linkage)
    weights = np.arange(len(x)) % 3
    copies = tree_for(x.repeat(weights, axis=0))
    np.testing.assert_allclose(tree_for(x, weights * 1.0).linkage, copies.linkage)


def test_repeated_rows_do_not_become_clusters():
    x, truth = SETS["moons"]()
    assert agreement(tree_for(x.repeat(20, axis=0)), x, truth) > 0.98


def test_the_transform_and_missing_values_are_honoured():
    x, truth = gaussians(8 * np.array([[0, 0, 0], [1, 1, 0], [0, 1, 1], [1, 0, 1]]), 300)
    x = np.exp(x)
    x[::7, 0] = np.nan
    assert agreement(tree_for(x, transform="log"), x, truth) > 0.98


@pytest.mark.parametrize("n", [2, 3, 5, 12])
@pytest.mark.parametrize("d", [1, 2, 20])
def test_a_handful_of_rows_have_a_tree(n, d):
    x = np.random.default_rng(0).normal(size=(n, d))
    tree = tree_for(x, n_components=2)
    assert tree.cut(2).classes == tree.most == 2
    assert np.isfinite(tree.linkage).all()


def test_a_tree_from_the_mixture_alone():
    model = model_of([0.3, 0.3, 0.3999, 0.0001], [[0, 0], [1.5, 0], [9, 0], [50, 0]], 1)
    np.testing.assert_array_equal(class_tree(model).component_classes(), [0, 0, 1, 2])


def test_components_that_are_classes_already_stay_so():
    tree = ClassTree.of_classes(model_of([0.4, 0.3, 0.3], [[0], [1], [9]], 1))
    np.testing.assert_array_equal(tree.cut(3).owners, [0, 1, 2])
    np.testing.assert_array_equal(tree.cut().owners, [0, 1, 2])
    np.testing.assert_array_equal(tree.cut(2).owners, [0, 0, 1])


def test_the_mean_of_a_class_is_that_of_its_rows():
    # A broad background under two tight clusters, which used to be shared but counted once.
    x, _ = gaussians([[0, 0], [100, 0], [50, 0]], [1000, 1000, 600], [1, 1, 40])
    fitted = FittedModel.of(fit(Rows(x), FitOptions(noise=False)), ["x", "y"])
    grouping = grouping_of(fitted, 2)
    labels = grouping.model.predict(x).labels
    for index, pooled in enumerate(pooled_classes(grouping)):
        own = x[labels == index]
        np.testing.assert_allclose(pooled.means[0], own.mean(axis=0), atol=3)
        np.testing.assert_allclose(pooled.covariances[0].diagonal() ** 0.5, own.std(axis=0), 0.2)
        assert pooled.weights[0] == pytest.approx(len(own) / len(x), abs=0.03)


def test_a_model_without_a_tree_gets_one_and_too_many_classes_are_refused():
    result = fit(Rows(SETS["near pairs far apart"]()[0]), FitOptions())
    fitted = FittedModel.of(replace(result, tree=None), ["x", "y"])
    assert tree_of(fitted).count == 4
    with pytest.raises(UsageError, match="-k 5"):
        grouping_of(fitted, 5)


def test_halves_add_up_to_their_component_in_all_columns():
    root = np.random.default_rng(0).normal(size=(3, 3))
    whole = Mixture(np.ones(1), np.array([[1.0, 2, 3]]), (root @ root.T)[None])
    model = Predictor(whole, np.array([0, 2]))
    parts = halves(model.reduced, np.array([0]), np.array([[1.0, 2]]))
    pooled = lifted(model, np.array([0, 0]), parts).pooled(np.arange(2))
    np.testing.assert_allclose(pooled.means, whole.means)
    np.testing.assert_allclose(pooled.covariances, whole.covariances)


def test_borders_and_their_merges_match_plain_sums_over_links():
    x, _ = SETS["moons"]()
    graph = Graph.of(x)
    members = graph.cells(np.zeros(len(x), np.intp), np.array([40]))
    assert np.bincount(members).min() >= 40
    pieces = Pieces.of(graph, members)
    borders = Borders.of(graph, pieces)
    flux = np.zeros((len(pieces.sizes),) * 2)
    for point, (neighbours, values) in enumerate(zip(graph.neighbours, graph.flux, strict=True)):
        for neighbour, value in zip(neighbours, values, strict=True):
            flux[members[point], members[neighbour]] += value / 2
    flux += flux.T
    np.testing.assert_allclose(borders.flux, flux[*borders.pairs.T])
    # Merging ends when nothing is linked to anything else.
    tops = top_nodes(merge(pieces, borders), len(flux))
    assert not flux[tops[:, None] != tops].any()
