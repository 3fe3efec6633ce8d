"""How many components pixels get, and the classes into which they are grouped or trained."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.cluster import KMeans

from ebem_dist.grouping.tree import class_tree
from ebem_dist.growth.fitting import Rows, fit
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.supervised import fit_classes

PLAN = FitOptions(pixels=True, stop="gap", max_components=16, covariance_type="full")


def pixels(values):
    return values.round().clip(0, 255).astype(np.uint8).reshape(len(values), -1)


def fitted(rows, seed=0):
    source = Rows(rows)
    return fit(source, replace(PLAN, seed=seed), summary=source.summary(seed, 8192))


def grouped(rows, count=None):
    return fitted(rows).tree.cut(count)


def materials(means, widths, sizes, d=1):
    truth = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(0).standard_normal((len(truth), d))
    return pixels(np.array(means)[truth, None] + np.array(widths)[truth, None] * noise), truth


@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize(
    ("means", "widths"), [([255], [0]), ([100], [20]), ([30, 200], [0, 0]), ([60, 160], [9, 14])]
)
def test_each_plain_material_is_one_component(means, widths, d):
    rows, truth = materials(means, widths, [9000] * len(means), d)
    np.testing.assert_array_equal(fitted(rows).predictor.predict(rows).labels, truth)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("d", "noise"), [(1, 0), (3, 0), (3, 3)])
def test_a_tiny_bright_patch_has_its_own_component(d, noise, seed):
    rows, truth = materials([0, 220], [noise, noise], [99_900, 100], d)
    model = fitted(rows, seed).predictor
    labels = model.predict(rows).labels
    assert model.classes <= 4
    assert not set(labels[truth == 0]) & set(labels[truth == 1])


@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize("count", [None, 2])
@pytest.mark.parametrize("means", [[90, 255], [12, 150]])
def test_clipped_values_join_their_material(means, count, d):
    rows, truth = materials(means, [16, 16], [20_000, 20_000], d)
    assert (grouped(rows, count).predict(rows).labels == truth).mean() > 0.999


@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize(("dark", "light", "noise"), [(30, 200, 3), (0, 255, 0)])
def test_mixed_pixels_go_to_the_nearer_material(dark, light, noise, d):
    rng = np.random.default_rng(0)
    share = gaussian_filter(1.0 * (gaussian_filter(rng.standard_normal((200, 200)), 5) > 0), 1.5)
    share = share.reshape(-1, 1)
    rows = pixels(dark + (light - dark) * share + noise * rng.standard_normal((len(share), d)))
    model, clear = grouped(rows), abs(share[:, 0] - 0.5) > 0.3
    assert model.classes == 2
    assert (model.predict(rows).labels == (share[:, 0] > 0.5))[clear].mean() > 0.995


def test_fewer_classes_join_the_nearest_peaks():
    rows, truth = materials([40, 80, 200], [5, 5, 5], [9000] * 3)
    np.testing.assert_array_equal(grouped(rows, 2).predict(rows).labels, truth // 2)
    assert [grouped(rows, count).classes for count in (None, 1, 3, 9)] == [3, 1, 3, 3]


def test_more_classes_find_a_material_without_a_peak():
    rows, _ = materials([30, 85, 130], [8, 35, 8], [20_000, 8000, 20_000])
    labels = grouped(rows, 3).predict(np.array([[10], [30], [80], [130], [160]], np.uint8)).labels
    np.testing.assert_array_equal(labels, [0, 0, 1, 2, 2])


@pytest.mark.parametrize("d", [1, 3])
def test_clipped_values_join_their_material_in_a_tree_from_the_mixture_alone(d):
    rows, truth = materials([12, 150], [16, 16], [20_000, 20_000], d)
    tree = class_tree(fitted(rows).predictor, limits=np.array([rows.min(0), rows.max(0)]))
    assert (tree.cut().predict(rows).labels == truth).mean() > 0.999


def test_one_peak_is_divided_at_the_threshold_of_k_means():
    # A narrow component inside a broad one: as classes they would be the middle and both tails.
    rows, _ = materials([120, 120], [10, 30], [20_000, 20_000])
    tree = fit(Rows(rows), replace(PLAN, min_components=2)).tree
    labels = tree.cut(2).predict(np.arange(256)[:, None]).labels
    assert (np.diff(labels) >= 0).all()
    assert abs(labels.argmax() - 120) < 10


def test_a_pure_black_background_stays_a_class():
    rows, truth = materials([0, 100], [0, 12], [20_000, 20_000])
    np.testing.assert_array_equal(grouped(rows).predict(rows).labels, truth)


def test_a_redundant_channel_changes_no_class():
    rows, _ = materials([30, 85, 130], [8, 35, 8], [20_000, 8000, 20_000])
    tripled = rows.repeat(3, axis=1)
    labels = grouped(tripled, 2).predict(tripled).labels
    np.testing.assert_array_equal(labels, grouped(rows, 2).predict(rows).labels)


def test_a_trained_class_may_lie_on_both_sides_of_another():
    rows, truth = materials([40, 120, 200], [8, 8, 8], [3000] * 3, 3)
    classes = [rows[truth % 2 == c] for c in range(2)]
    outcome, owners = fit_classes([(part, np.ones(len(part))) for part in classes], PLAN)
    labels = replace(outcome.predictor, owners=owners).predict(rows).labels
    np.testing.assert_array_equal(labels, truth % 2)


def test_a_peak_that_holds_two_materials_is_divided_evenly():
    rows, _ = materials([20, 110, 130], [5, 11, 11], [10_000, 20_000, 20_000])
    tree = fit(Rows(rows), replace(PLAN, min_components=3)).tree
    labels = tree.cut(3).predict(np.arange(256)[:, None]).labels
    assert tree.count == 2
    assert abs((labels < 2).sum() - 120) < 3


def test_a_narrow_material_at_the_end_is_not_taken_for_clipped_values():
    rows, _ = materials([55, 82, 103], [12, 13, 4], [6000, 25_000, 9000])
    classes = fit(Rows(rows), replace(PLAN, min_components=3)).tree.cut(3)
    theirs = KMeans(3, n_init=3, random_state=0).fit(rows).cluster_centers_
    np.testing.assert_allclose(classes.mixture.means[1:], np.sort(theirs, axis=0)[1:], atol=2.5)
