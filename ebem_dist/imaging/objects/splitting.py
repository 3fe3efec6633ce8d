"""Splitting objects that touch, by a watershed on the distance to their outline."""

import numpy as np
import scipy
import skimage

from ebem_dist.arrays import Array, Window
from ebem_dist.imaging.objects.pieces import Pieces

LONGEST = {2: 512, 3: 64}
"""By the number of axes: a longer clump stays whole, which bounds the halo that a window needs."""


def split(labels: Array, window: Window, spacing: tuple[float, ...]) -> Array:
    """`labels[window]`, with a different value for each part of a clump.

    `labels` reaches `LONGEST` beyond the window, or to the image's edge. So a clump is split from
    its whole outline, and alike in every window that it lies in.
    """
    pieces = Pieces.of(labels)
    clumps = pieces.painted(np.arange(1, pieces.count + 1, dtype=np.uint32))
    parts = np.zeros(labels.shape, np.uint16)
    boxes, sampling = scipy.ndimage.find_objects(clumps), np.divide(spacing, min(spacing))
    for number in np.flatnonzero(np.bincount(clumps[window].ravel())[1:]):
        box = boxes[number]
        # Under 6 pixels there is no room for two bulges with a neck between them.
        if 6 <= max(side.stop - side.start for side in box) <= LONGEST[labels.ndim]:
            clump = clumps[box] == number + 1
            parts[box][clump] = _parts(clump, sampling)[clump]
    classes: Array = labels[window] + (parts[window].astype(np.int64) << 32)
    return classes


def _parts(clump: Array, sampling: Array) -> Array:
    """Numbered from 1: one for each bulge whose radius is a pixel or more over its neck's."""
    # Holes, such as a nucleolus, would make necks where the outline has none.
    filled = scipy.ndimage.binary_fill_holes(np.pad(clump, 1))
    radius = scipy.ndimage.distance_transform_edt(filled, sampling)
    levelled = skimage.morphology.reconstruction(radius - 0.999, radius)
    seeds, count = skimage.measure.label(skimage.morphology.local_maxima(levelled), return_num=True)
    if count < 2:
        return np.ones(clump.shape, np.int64)
    parts: Array = skimage.segmentation.watershed(-radius, seeds, clump.ndim, mask=filled)
    return parts[(slice(1, -1),) * clump.ndim]
