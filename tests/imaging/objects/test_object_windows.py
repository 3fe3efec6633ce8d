"""Objects that are measured in windows equal scikit-image's on the whole image."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from skimage.measure import label, regionprops_table

from ebem_dist.imaging.objects import splitting
from ebem_dist.imaging.objects.finder import Finder
from ebem_dist.imaging.objects.joining import join
from ebem_dist.imaging.objects.moments import Moments
from ebem_dist.imaging.objects.properties import properties
from ebem_dist.windows import cut


def in_windows(labels, values, steps, spacing=None, **rules):
    """The table and the instance image."""
    spacing = spacing or (1.0,) * labels.ndim
    finder, windows = (
        Finder(labels.__getitem__, labels.shape, spacing, **rules),
        cut(labels.shape, steps),
    )
    found = list(map(finder.find, windows))
    inside = [one.measure(one.whole, values[one.seams.window]) for one in found]
    pieces = [one.measure(one.seams.pieces, values[one.seams.window]) for one in found]
    joined, numbers = join([one.seams for one in found], pieces, finder.least)
    firsts = np.cumsum([1, *map(len, inside)])
    image = np.zeros(labels.shape, int)
    for one, first, own in zip(found, firsts, numbers, strict=False):
        image[one.seams.window] = one.paint(first, np.where(own, own + firsts[-1] - 1, 0))
    columns = properties(Moments.concatenate([*inside, joined]), labels.shape, spacing)
    return pd.DataFrame(columns), image


def assert_same_objects(image, other):
    pairs = np.unique(np.stack([image.ravel(), other.ravel()]), axis=1)
    assert pairs.shape[1] == len(np.unique(image)) == len(np.unique(other))
    np.testing.assert_array_equal(image > 0, other > 0)


@st.composite
def scenes(draw):
    ndim = draw(st.sampled_from([2, 2, 3]))
    shape = draw(st.tuples(*[st.integers(1, 20) if ndim == 2 else st.integers(2, 7)] * ndim))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    field = gaussian_filter(rng.random(shape), draw(st.sampled_from([0, 0.7, 2])))
    cuts = np.quantile(field, np.sort(rng.random(draw(st.integers(1, 6)))))
    steps = [draw(st.integers(1, side)) for side in shape]
    return np.digitize(field, cuts).astype(np.uint8), rng.normal(size=(*shape, 2)), steps


@settings(max_examples=60, deadline=None, derandomize=True)
@given(scenes(), st.sampled_from([1, 1, 4]), st.booleans())
def test_objects_equal_regionprops_for_any_window(scene, least, square):
    labels, values, steps = scene
    spacing = (0.5,) * labels.ndim if square else (3.0, 0.5, 0.7)[: labels.ndim]
    table, image = in_windows(labels, values, steps, spacing, least=least)
    expected = label(labels)
    expected[np.bincount(expected.ravel())[expected] < least] = 0
    assert_same_objects(image, expected)
    assert len(table) == image.max()
    if not len(table):
        return
    names = ["area", "centroid", "bbox", "equivalent_diameter_area", "extent", "intensity_mean"]
    names += ["num_pixels", "inertia_tensor_eigvals"]
    if labels.ndim == 2:
        names += ["axis_major_length", "axis_minor_length", "eccentricity", "orientation"]
        names += ["perimeter_crofton"] if square else []
    theirs = pd.DataFrame(regionprops_table(image, values, names, spacing=spacing))
    if labels.ndim == 3:  # scikit-image's own axis lengths fail on a flat object's rounding.
        a, b, c = (theirs[f"inertia_tensor_eigvals-{i}"] for i in range(3))
        theirs["axis_major_length"] = np.sqrt(10 * (a + b - c))
        theirs["axis_minor_length"] = np.sqrt(10 * (b + c - a).clip(0))
    else:  # An axis has no sense, and a round object has no axis.
        turn = (theirs.pop("orientation") - table.orientation)[table.eccentricity > 1e-3]
        np.testing.assert_allclose(np.sin(turn), 0, atol=1e-6)
    theirs = theirs.rename(columns={"num_pixels": "pixels"}).filter(regex="^(?!inertia)")
    for name in theirs:
        np.testing.assert_allclose(table[name], theirs[name], atol=1e-5, err_msg=name)
    np.testing.assert_array_equal(np.r_[0, table.label][image], np.where(image, labels, 0))
    frame = np.pad(
        np.zeros(np.maximum(np.array(image.shape) - 2, 0), bool), 1, constant_values=True
    )
    at_border = np.unique(image[frame[tuple(map(slice, image.shape))]])
    np.testing.assert_array_equal(table.touches_border, np.isin(table.index + 1, at_border))


def test_missing_values_are_left_out_of_the_means():
    labels = np.array([[1, 1, 1, 0, 2]], np.uint8)
    values = np.array([[[1, 5], [np.nan, 6], [3, 10], [9, 9], [np.nan, 4]]])
    table = in_windows(labels, values, (1, 2))[0].sort_values("label")
    np.testing.assert_array_equal(table.filter(like="intensity"), [[2, 7], [np.nan, 4]])


def balls(shape, centres, radius):
    places = np.moveaxis(np.indices(shape), 0, -1)
    distances = [np.linalg.norm(places - centre, axis=-1) for centre in centres]
    return (np.min(distances, axis=0) <= radius).astype(np.uint8)


@pytest.mark.parametrize("ndim", [2, 3])
def test_touching_balls_are_split_at_their_necks(ndim):
    centres = [(*[8] * (ndim - 1), x) for x in (8, 20, 32, 50)]
    labels = balls((*[17] * (ndim - 1), 60), centres, 7)
    labels[centres[-1]] = 0  # A hole is no neck.
    values = np.zeros((*labels.shape, 1))
    assert len(in_windows(labels, values, labels.shape)[0]) == 2
    table = in_windows(labels, values, [25] * ndim, split=True)[0]
    np.testing.assert_allclose(sorted(table[f"centroid-{ndim - 1}"]), [8, 20, 32, 50], atol=0.5)
    assert set(table.label) == {1} and table.pixels.sum() == labels.sum()


def test_an_ellipse_is_not_split():
    y, x = np.mgrid[-30:31, -30:31]
    labels = (((x + y / 2) / 28) ** 2 + ((y - x / 2) / 9) ** 2 <= 1).astype(np.uint8)
    assert len(in_windows(labels, labels[..., None] * 1.0, labels.shape, split=True)[0]) == 1


def test_splitting_does_not_depend_on_the_windows(monkeypatch):
    monkeypatch.setitem(splitting.LONGEST, 2, 24)
    rng = np.random.default_rng(0)
    labels = balls((90, 90), rng.uniform(0, 90, (45, 2)), 4.5) + 1
    values = np.zeros((90, 90, 1))
    whole = in_windows(labels, values, labels.shape, split=True, wanted=(2,))[1]
    assert whole.max() > label(labels == 2).max() and not whole[labels == 1].any()
    for steps in [(31, 17), (13, 90)]:
        assert_same_objects(in_windows(labels, values, steps, split=True, wanted=(2,))[1], whole)
