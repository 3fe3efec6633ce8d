"""Which files belong together as the bands of a scene or the slices of a volume."""

import re
from collections.abc import Sequence
from posixpath import join, split, splitext

from ebem_dist.fs import basename
from ebem_dist.sources.listing.entry import Entry

# The greedy start makes the last mark count: in plate_B02_w1 the band is w1.
_BAND = re.compile(
    r"(?P<scene>.*[-_. ]|)(?P<band>(?:b|band|c|ch|channel|w)_?\d+a?(?:_vcid_\d)?)"
    r"(?P<rest>[-_. ].*|)",
    re.IGNORECASE,
)
_LAST_WORD = re.compile(r"(?P<scene>.*[-_. ]|)(?P<band>.*)(?P<rest>)", re.DOTALL)


def natural_order(entry: Entry) -> list[str | int]:
    """A sort key that puts B2 before B10."""
    pieces = re.split(r"([0-9]+)", entry.name.lower())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def volume_names(entries: Sequence[Entry]) -> list[str]:
    """The name of each entry's folder."""
    return [
        split(entry.name)[0] or basename(split(entry.paths[0])[0]) or "root" for entry in entries
    ]


def scene_names(entries: Sequence[Entry]) -> list[str]:
    """The name of each entry without its band mark.

    In a folder with no marks such as B4, the last word is the band, as in plot7_red.tif.
    Beside marked files, an unmarked one (a quality layer, a preview) stays alone.
    """
    places = [split(splitext(entry.name)[0]) for entry in entries]
    marked = {folder for folder, stem in places if _BAND.fullmatch(stem)}
    names = []
    for entry, (folder, stem), volume in zip(entries, places, volume_names(entries), strict=True):
        match = (_BAND if folder in marked else _LAST_WORD).fullmatch(stem)
        if match is None:
            names.append(entry.name)
        else:
            scene = (match["scene"][:-1] + match["rest"]).strip("-_. ")
            names.append(join(folder, scene) if scene else volume)
    return names


def band_name(path: str) -> str:
    """The band mark in a file's name, or else its last word."""
    stem = splitext(basename(path))[0]
    match = _BAND.fullmatch(stem) or _LAST_WORD.fullmatch(stem)
    return match["band"] if match else stem
