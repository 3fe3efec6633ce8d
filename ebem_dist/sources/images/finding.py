"""From the paths that a user names to images: a file, a scene in a file, or a series of files."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from io import BytesIO
from posixpath import splitext
from typing import Any, TypeVar

import numpy as np

from ebem_dist import fs
from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.sources.images import registry
from ebem_dist.sources.images.header import InputFile, ReadOptions, listed
from ebem_dist.sources.images.opening import probe, scenes_in
from ebem_dist.sources.images.stacks import combine, volume_names
from ebem_dist.sources.listing.entry import Entry, merge, with_sidecars
from ebem_dist.sources.listing.listing import Listing, sorted_by_name
from ebem_dist.sources.listing.search import find
from ebem_dist.sources.listing.walk import Wanted

_REMOTE_THREADS = 32
_LAST_RESORT = tuple(suffix for suffix, one in registry.BY_SUFFIX.items() if one.last_resort)
_PICTURES = tuple(
    suffix for suffix, one in registry.BY_SUFFIX.items() if one.opener.startswith("pictures:")
)
"""Suffixes of files that are one image each, and need no further look."""
_TIFFS = tuple(suffix for suffix, one in registry.BY_SUFFIX.items() if one.name == "TIFF")
_Result = TypeVar("_Result")


def find_images(
    inputs: Sequence[str], options: ReadOptions, also: tuple[str, ...] = (), **filters: Any
) -> Listing:
    """List images, and files with the suffixes in `also`. `filters` go to `find`.

    Formats that serve other ends too, such as .npy and .mat, are taken from a folder only if it has
    no ordinary images. Our own exports are taken only as masks.
    """
    suffixes = (*registry.SUFFIXES, *also)
    wanted = Wanted(
        suffixes, _LAST_RESORT, _is_bare_dicom, _is_cube, registry.sidecar_names, options.as_data
    )
    found = find(inputs, wanted, **filters)
    if options.stack or options.variable:
        return found.replacing(np.ones(len(found), bool), _images(list(found), options))
    is_complex = ~found.column(_are_simple)
    claimed = _claimed(found.where(is_complex))
    if claimed := {path for path in claimed if path.lower().endswith(_PICTURES + _TIFFS)}:
        is_complex |= found.column(lambda part: np.array([e.paths[0] in claimed for e in part]))
    return found.replacing(is_complex, _images(list(found.where(is_complex)), options))


def _are_simple(entries: list[Entry]) -> Array:
    """Whether each is a picture or a TIFF with one scene, and so needs no dividing or joining."""
    tiffs = [entry for entry in entries if entry.name.lower().endswith(_TIFFS)]
    scenes = zip(tiffs, _for_each(scenes_in, tiffs), strict=True)
    single = {entry.name for entry, names in scenes if len(names or ()) <= 1}
    return np.array([e.name.lower().endswith(_PICTURES) or e.name in single for e in entries], bool)


def _claimed(entries: Iterable[Entry]) -> set[str]:
    """The data files of ENVI headers. Each is read through its header, and is no input itself."""
    headers = (entry for entry in entries if entry.name.lower().endswith(".hdr"))
    return {node.path for header in headers for node in header.sidecars}


def _images(found: list[Entry], options: ReadOptions) -> list[Entry]:
    """Divide files into their scenes, and join series and stacks."""
    dicom, others = [], []
    claimed = _claimed(found)
    for entry in found:
        format = _format(entry)
        if format is registry.DICOM or (format is None and _is_bare_dicom(entry.paths[0])):
            dicom.append(entry)
        elif entry.paths[0] not in claimed:
            others.append(_with_sources(entry) if entry.name.lower().endswith(".vrt") else entry)
    images = (combine(others, options.stack) if options.stack else _scenes(others)) + _series(dicom)
    return _picked(sorted_by_name(images), options.variable) if options.variable else images


def _format(entry: Entry) -> registry.ImageFormat | None:
    return registry.BY_SUFFIX.get("." + entry.name.rpartition(".")[2].lower())


def _is_bare_dicom(path: str) -> bool:
    """Scanners name DICOM files with no suffix, or with numbers between dots."""
    if re.fullmatch(r"(\.[0-9]+)?", splitext(fs.basename(path))[1]):
        with suppress(InputError), fs.open_binary(path) as file:
            return re.match(registry.DICOM.signature, file.read(132), re.DOTALL) is not None
    return False


def _is_cube(path: str) -> bool:
    from ebem_dist.sources.images.zarr_image import is_cube

    return is_cube(path)


def _for_each(function: Callable[[str], _Result], entries: Sequence[Entry]) -> list[_Result | None]:
    """Look into each file. One that cannot be read is left to fail, with its cause, in the run."""

    def attempt(entry: Entry) -> _Result | None:
        try:
            return function(entry.paths[0])
        except Exception:
            return None

    if not any(fs.is_url(entry.paths[0]) for entry in entries):
        return list(map(attempt, entries))
    with ThreadPoolExecutor(_REMOTE_THREADS) as pool:
        return list(pool.map(attempt, entries))


def _scenes(entries: Sequence[Entry]) -> list[Entry]:
    """An entry for each scene, named as in slide.czi#scene2."""
    several = [entry for entry in entries if (format := _format(entry)) and format.scenes]
    names = dict(zip((one.name for one in several), _for_each(scenes_in, several), strict=True))
    found = []
    for entry in entries:
        if len(parts := names.get(entry.name) or []) > 1:
            found += [replace(entry, name=f"{entry.name}#{part}", part=part) for part in parts]
        else:
            found.append(entry)
    return found


def _series(entries: Sequence[Entry]) -> list[Entry]:
    """An entry for each DICOM series, named after its folder, and numbered if that has several."""

    def series_of(path: str) -> Any:
        return registry.DICOM.load("dicom:series_of")(path)

    groups: dict[tuple[str, int, str], list[Entry]] = defaultdict(list)
    facts = _for_each(series_of, entries)
    for entry, folder, series in zip(entries, volume_names(entries), facts, strict=True):
        if series is None:
            groups[folder, 0, entry.name].append(entry)
        elif series.is_image:
            groups[folder, series.number, series.key].append(entry)
    found = [files[0] for files in groups.values() if len(files) == 1]
    volumes = sorted(key for key, files in groups.items() if len(files) > 1)
    in_folder, seen = Counter(folder for folder, _, _ in volumes), Counter[tuple[str, int]]()
    for folder, number, key in volumes:
        seen[folder, number] += 1
        part = f"series{number}" + (f"-{seen[folder, number]}" if seen[folder, number] > 1 else "")
        name = folder if in_folder[folder] == 1 else f"{folder}#{part}"
        found.append(replace(merge(name, groups[folder, number, key]), part=part))
    return found


def _picked(entries: list[Entry], wanted: str) -> list[Entry]:
    """The scenes and the arrays of Zarr groups that have these names. Other readers pick their own."""
    names = {name.strip() for name in wanted.split(",")}

    def part(entry: Entry) -> str:
        return entry.part or entry.name.partition(".zarr/")[2]

    parts = list(dict.fromkeys(filter(None, map(part, entries))))
    formats = (_format(entry) for entry in entries if not part(entry))
    if names.isdisjoint(parts) and parts:
        raise InputError(f"--variable is {wanted!r}, and the scenes are {listed(parts)}. Give one.")
    if (
        entries
        and not parts
        and not any(one is None or one.variables or one.scenes for one in formats)
    ):
        raise InputError(
            f"--variable picks from a file, but {entries[0].name} holds one image. Drop it."
        )
    return [entry for entry in entries if part(entry) in ("", *names)]


def _with_sources(entry: Entry) -> Entry:
    """A VRT changes when a file that it draws on does."""
    from ebem_dist.sources.images.geo import open_dataset

    if fs.is_url(entry.paths[0]):
        return entry
    with ExitStack() as resources, suppress(Exception):
        files = open_dataset(InputFile(entry.paths[0], BytesIO(), resources)).files[1:]
        return with_sidecars(entry, filter(None, map(fs.look_up, files)))
    return entry


def is_image(entry: Entry) -> bool:
    """Whether an input that `find_images` listed is an image. A plain matrix counts as a table."""
    is_array = entry.name.lower().endswith((".npy", ".mat")) or fs.is_folder(entry.paths[0])
    if not is_array:
        return True
    try:
        header = probe(entry)
    except InputError:
        return False
    is_matrix = header.axes == "yx" and header.channels == 1
    return not is_matrix or bool(header.native or header.spacing or header.scale)
