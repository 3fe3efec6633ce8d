"""The format to which a collection's images are brought, and the features taken from it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ebem_dist.engine.tasks import Engine
from ebem_dist.errors import InputError, UsageError
from ebem_dist.imaging.features import SPACES, Features, fills_scale
from ebem_dist.jobs.images.inputs import OpenedImage, valid_rows
from ebem_dist.settings import Settings
from ebem_dist.sources.images.header import Header


def _glance(sources: Sequence[OpenedImage]) -> list[tuple[bool, float]]:
    """From a window of each image: whether it uses its declared scale, and its largest value."""
    found = []
    for source in sources:
        windows, white = source.windows(), source.header.white
        try:
            [pixels] = source.read([windows[len(windows) // 2]])
        except InputError:
            continue  # The pass that reads it in earnest reports it.
        rows = valid_rows(pixels.values, pixels.valid)
        found.append((bool(white and fills_scale(rows, white)), float(np.nanmax(rows, initial=0))))
    return found


def _survey(engine: Engine | None, sources: Sequence[OpenedImage]) -> list[tuple[bool, float]]:
    """`_glance` as a task for each image, since a file may crash its decoder."""
    batches = ([one] for one in sources)
    parts = (engine or Engine(None)).map("glance", _glance, batches, lambda _: (False, 0.0))
    return [seen for part in parts for seen in part]


def common_features(
    sources: Sequence[OpenedImage], settings: Settings, engine: Engine | None = None
) -> Features:
    """The format of most images, widened to RGB or to more bits where some have that."""
    channels = Counter(source.header.channels for source in sources)
    count = channels.most_common(1)[0][0]
    coloured = sum(source.header.photometric == "rgb" for source in sources)
    if count == 1 and 4 * coloured >= channels[1]:
        count = 3
    alike = [
        s for s in sources if s.header.channels == count or (s.header.channels, count) == (1, 3)
    ]
    dtype, white = Counter((s.header.dtype, s.header.white) for s in alike).most_common(1)[0][0]
    filled = True
    if white:
        deepest = max(alike, key=lambda source: source.header.white or 0).header
        if _fill_scale(alike, deepest.white, engine):
            dtype, white = deepest.dtype, deepest.white
        else:
            filled = _fill_scale(alike, white, engine)
    headers = [source.header for source in alike if source.header.channels == count]
    names = Counter(header.channel_names for header in headers).most_common(1)[0][0]
    header = next(header for header in headers if header.channel_names == names)
    given = settings.segmenting.channels
    chosen = tuple(_channel(name, header) for name in given) or tuple(range(count))
    space = settings.segmenting.features if settings.segmenting.features in SPACES else "raw"
    if space in SPACES and len(chosen) != 3:
        raise UsageError(
            f"--features {space} needs red, green and blue, and there are {len(chosen)} channels. "
            "Pick three with --channels, or use the raw values."
        )
    features = Features(header.channel_names, header.photometric, dtype, white, chosen, space)
    if (
        space in SPACES
        and white is None
        and any(peak > 2 for _, peak in _survey(engine, alike[:1]))
    ):
        raise UsageError(
            f"--features {space} needs to know full brightness, and {alike[0].entry.name} is "
            f"{dtype} with values over 1. Scale the images to 0..1, or use the raw values."
        )
    if features.needs_integers and len(chosen) > 1 and any(one.gaps for one in headers):
        features = replace(features, dtype="float32")  # Only floats can mark a missing band.
    by_position = bool(given) and all(name.isdigit() and name not in names for name in given)
    return replace(features, fills_scale=filled, by_position=by_position)


def _fill_scale(sources: Sequence[OpenedImage], white: float | None, engine: Engine | None) -> bool:
    """Judged on a few of the images that declare this full scale."""
    if not white or white <= 255:
        return True
    own = [source for source in sources if source.header.white == white]
    return any(fills for fills, _ in _survey(engine, own[:: len(own) // 8 + 1]))


def _channel(name: str, header: Header) -> int:
    names = [own.lower() for own in header.channel_names]
    if name.lower() in names:
        return names.index(name.lower())
    if name.isdigit() and 1 <= int(name) <= len(names):
        return int(name) - 1
    raise UsageError(
        f"--channels names {name!r}, and the images have {', '.join(header.channel_names)}. "
        f"Use those names, or numbers from 1 to {len(names)}."
    )
