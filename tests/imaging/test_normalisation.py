"""Level, contrast and shading are taken out, and what is really in the image is left in."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ebem_dist.imaging.normalisation import Exposure, Levels
from ebem_dist.windows import whole

Y, X = np.indices((100, 120)) / 50 - 1
NOISE = np.random.default_rng(0).normal(0, 2, X.shape)
SPOTS = np.where(np.sin(9 * X) * np.sin(9 * Y) > 0.2, 140.0, 100.0) + NOISE
USUAL = Levels.of(SPOTS.reshape(-1, 1))


def normalised(image):
    places = np.argwhere(np.isfinite(image))
    exposure = Exposure.of(image[tuple(places.T)][:, None], places, image.shape, [0, 1])
    return exposure.normalised(image[..., None], whole(image.shape), USUAL)[..., 0]


@pytest.mark.parametrize(
    "recorded",
    [
        9 * SPOTS + 300,
        SPOTS * np.exp(0.3 * X - 0.1 * Y),
        SPOTS * (1 - 0.15 * (X**2 + Y**2)),
        SPOTS - 130 + 25 * X,
    ],
    ids=["gain", "slope", "vignette", "signed"],
)
def test_the_exposure_is_undone(recorded):
    assert np.sqrt(np.mean((normalised(recorded) - SPOTS) ** 2)) < 2


@pytest.mark.parametrize(
    "bright", [X > 0, X > 1.2, np.hypot(X, Y) < 0.7], ids=["half", "rim", "disc"]
)
def test_large_objects_are_no_shading_and_their_share_does_not_matter(bright):
    image = np.where(bright, 140.0, 100.0) + NOISE
    assert_allclose(normalised(image), image, atol=2.5)


def test_saturated_and_missing_pixels_do_not_count():
    image = SPOTS.copy()
    image[:10], image[-20:] = 65535, np.nan
    assert_allclose(normalised(image)[10:-20], SPOTS[10:-20], atol=1)


@pytest.mark.parametrize("blank", [140 + NOISE / 2, np.full(X.shape, 140.0)], ids=["noisy", "flat"])
def test_a_blank_field_is_not_stretched(blank):
    assert_allclose(normalised(blank), blank, 1e-6)
