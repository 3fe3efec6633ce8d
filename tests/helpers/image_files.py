"""Generated pictures, and short ways to read them back."""

import numpy as np

from ebem_dist.sources.images.finding import find_images
from ebem_dist.sources.images.header import ReadOptions
from ebem_dist.sources.images.opening import open_image, probe


def noise(*shape, dtype="uint8", top=None):
    top = top or (np.iinfo(dtype).max if np.dtype(dtype).kind in "ui" else 1000)
    return np.random.default_rng(0).integers(1, top, shape, endpoint=True).astype(dtype)


def entry_for(path):
    (entry,) = find_images([str(path)], ReadOptions())
    return entry


def load(path, **options):
    return load_entry(entry_for(path), **options)


def load_entry(entry, stack=None, **options):
    """The header and pixels, after checking what holds for every image."""
    header = probe(entry, ReadOptions(stack, **options))
    with open_image(entry, ReadOptions(stack, **options)) as image:
        assert image.header == header
        pixels = image.read()
        window = tuple(slice(size // 3, size - size // 4) for size in header.shape)
        part = image.read(window)
    assert pixels.values.shape == (*header.shape, header.channels)
    assert pixels.values.dtype == header.value_dtype
    assert len(header.channel_names) == header.channels
    assert pixels.values.flags.c_contiguous
    assert part.values.flags.c_contiguous
    np.testing.assert_array_equal(part.values, pixels.values[window])
    np.testing.assert_array_equal(validity(part), validity(pixels)[window])
    return header, pixels


def validity(pixels):
    return np.ones(pixels.values.shape[:-1], bool) if pixels.valid is None else pixels.valid
