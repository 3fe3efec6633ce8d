"""Colour spaces. Each converts (n, 3) sRGB values from 0 to 1, and back for the legend."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array


def _skimage() -> ModuleType:
    """Imported late, so that a job on raw values does not wait for it."""
    return import_module("skimage.color")


def lab(rgb: Array) -> Array:
    return np.asarray(_skimage().rgb2lab(rgb))


def chromaticity(rgb: Array) -> Array:
    """The shares of red and green. One level is added to each channel, so black is neutral."""
    lifted = np.maximum(rgb, 0) + 1 / 255
    result: Array = lifted[:, :2] / lifted.sum(axis=1, keepdims=True)
    return result


def stains(rgb: Array) -> Array:
    """Optical densities of haematoxylin and eosin (Ruifrok and Johnston, 2001).

    `separate_stains` would clip them at 0, and the fit would see that pile as a material.
    """
    return np.asarray(-np.log10(np.maximum(rgb, 1 / 255)) @ _skimage().hed_from_rgb[:, :2])


def _from_lab(values: Array) -> Array:
    return np.asarray(_skimage().lab2rgb(values))


def _from_chromaticity(values: Array) -> Array:
    return np.column_stack([1.5 * values, 1.5 * (1 - values.sum(axis=1))])


def _from_stains(values: Array) -> Array:
    return np.asarray(10 ** -(values @ _skimage().rgb_from_hed[:2]))


class ColourSpace(NamedTuple):
    convert: Callable[[Array], Array]
    to_rgb: Callable[[Array], Array]
    names: tuple[str, ...]
    resolution: float
    """About what two of 255 levels amount to."""


SPACES = {
    "lab": ColourSpace(lab, _from_lab, ("L", "a", "b"), 0.8),
    "chromaticity": ColourSpace(chromaticity, _from_chromaticity, ("r", "g"), 0.006),
    "he": ColourSpace(stains, _from_stains, ("haematoxylin", "eosin"), 0.012),
}
