"""Microscopes' own formats: Zeiss CZI, Nikon ND2 and Leica LIF. Each scene is an image."""

from typing import Any
from xml.etree import ElementTree

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError
from ebem_dist.sources.images.arrays import Planes, array_reader, local_path
from ebem_dist.sources.images.header import InputFile, Pixels, Reader, scene_names, with_spacing
from ebem_dist.sources.images.samples import View

_CZI_TYPES = {"Gray8": "u1", "Gray16": "u2", "Gray32Float": "f4"}
_CZI_TYPES |= {"Bgr24": "u1", "Bgr48": "u2", "Bgr96Float": "f4"}
_AXES = {"T": "t", "Z": "z", "Y": "y", "X": "x"} | dict.fromkeys("CSλΛ", "c")
"""The libraries' letters. S is red, green and blue; λ and Λ are wavelengths."""


def _axes(dimensions: Any) -> str:
    return "".join(_AXES.get(name, "?") for name in dimensions)


def _open_czi(file: InputFile) -> tuple[Any, Any, list[str]]:
    """The document, its XML metadata, and the names of its scenes."""
    from pylibCZIrw import czi

    document = file.resources.enter_context(czi.open_czi(local_path(file)))
    metadata = ElementTree.fromstring(document.raw_metadata)
    scenes = metadata.iterfind("Metadata/Information/Image/Dimensions/S/Scenes/Scene")
    titles = {scene.get("Index"): scene.get("Name", "") for scene in scenes}
    numbers = sorted(document.scenes_bounding_rectangle_no_pyramid) or [0]
    return document, metadata, scene_names([titles.get(str(number), "") for number in numbers])


def czi_scenes(file: InputFile) -> list[str]:
    return _open_czi(file)[2]


def open_czi(file: InputFile) -> Reader:
    document, metadata, names = _open_czi(file)
    boxes = document.scenes_bounding_rectangle_no_pyramid
    scene = sorted(boxes)[file.scene_index(names)] if boxes else None
    left, top, width, height = boxes.get(scene, document.total_bounding_rectangle_no_pyramid)
    ranges = {
        name: range(*span) for name, span in document.total_bounding_box.items() if name not in "XY"
    }
    kinds = set(document.pixel_types.values())
    if len(kinds) > 1:
        raise InputError("its channels have different pixel types; export them as OME-TIFF")
    kind = kinds.pop()

    def region(rows: slice, columns: slice) -> tuple[int, int, int, int]:
        return (
            left + columns.start,
            top + rows.start,
            columns.stop - columns.start,
            rows.stop - rows.start,
        )

    def read_plane(index: tuple[int, ...], window: Window) -> Array:
        plane = {name: span[i] for (name, span), i in zip(ranges.items(), index, strict=True)}
        blue_first: Array = document.read(roi=region(*window[:2]), plane=plane, scene=scene)
        return blue_first[..., ::-1]

    is_colour = kind.startswith("Bgr")
    shape = (*map(len, ranges.values()), height, width, 3 if is_colour else 1)
    planes = Planes(shape, _CZI_TYPES[kind], len(ranges), read_plane)
    channels = metadata.iterfind("Metadata/Information/Image/Dimensions/Channels/Channel")
    reader = array_reader(
        planes,
        _axes([*ranges, *"YXS"]),
        file.options,
        chunks=[1] * len(shape),
        names=[channel.get("Name", "") for channel in channels],
        rgb=is_colour,
    )

    def read(window: Window) -> Pixels:
        """Between the tiles of a mosaic, nothing was scanned."""
        x, y, columns, rows = box = region(*window[-2:])
        scanned = np.zeros((rows, columns), bool)

        def paint(_: int, block: Any) -> bool:
            tile = block.logicalRect
            down = slice(max(tile.y - y, 0), max(tile.y + tile.h - y, 0))
            scanned[down, max(tile.x - x, 0) : max(tile.x + tile.w - x, 0)] = True
            return True

        plane = None if scene is None else {"S": scene}
        document.enumerate_subblocks_subset(paint, plane=plane, roi=box, only_layer0=True)
        values = reader.read(window).values
        return Pixels(values, np.broadcast_to(scanned, values.shape[:-1]))

    sizes = {
        item.get("Id", "").lower(): 1e6 * float(item.findtext("Value") or 0)
        for item in metadata.iterfind("Metadata/Scaling/Items/Distance")
    }
    origin = {"y": top * sizes.get("y", 0), "x": left * sizes.get("x", 0)}
    return View(with_spacing(reader.header, {a: (s, "um") for a, s in sizes.items()}, origin), read)


def _open_nd2(file: InputFile) -> tuple[Any, list[str]]:
    import nd2

    document = file.resources.enter_context(nd2.ND2File(file.stream))
    loops = [loop for loop in document.experiment if loop.type == "XYPosLoop"]
    titles = [point.name or "" for loop in loops for point in loop.parameters.points]
    count = document.sizes.get("P", 1)
    return document, scene_names(titles if len(titles) == count else [""] * count)


def nd2_scenes(file: InputFile) -> list[str]:
    return _open_nd2(file)[1]


def open_nd2(file: InputFile) -> Reader:
    document, names = _open_nd2(file)
    position = file.scene_index(names)
    inner = {name: size for name, size in document.sizes.items() if name in "CYXS"}
    loops = {name: size for name, size in document.sizes.items() if name not in inner}
    outer = {name: size for name, size in loops.items() if name != "P"}

    def read_plane(index: tuple[int, ...], window: Window) -> Array:
        place = {"P": position, **dict(zip(outer, index, strict=True))}
        number = np.ravel_multi_index([place[n] for n in loops], [*loops.values()]) if loops else 0
        frame: Array = document.read_frame(number).reshape(*inner.values())
        return frame[window]

    planes = Planes((*outer.values(), *inner.values()), document.dtype, len(outer), read_plane)
    channels = document.metadata.channels or []
    reader = array_reader(
        planes,
        _axes([*outer, *inner]),
        file.options,
        chunks=planes.chunks,
        names=[one.channel.name for one in channels],
        rgb="S" in inner,
    )
    # An axis that was never calibrated has a size of 1.
    calibrated = channels[0].volume.axesCalibrated if channels else ()
    sizes = zip("xyz", document.voxel_size(), calibrated, strict=False)
    steps = {axis: (size, "um") for axis, size, is_known in sizes if is_known}
    return View(with_spacing(reader.header, steps), reader.read)


def _open_lif(file: InputFile) -> tuple[list[tuple[Any, int]], list[str]]:
    """Each image with each of its mosaic's tiles, which LIF does not stitch, and their names."""
    import liffile

    document = file.resources.enter_context(liffile.LifFile(file.stream))
    images = [one for one in document.images if not one.is_flim and {"Y", "X"} <= set(one.dims)]
    scenes = [(image, tile) for image in images for tile in range(image.sizes.get("M", 1))]
    titles = [f"{one.path}_tile{tile + 1}" if "M" in one.dims else one.path for one, tile in scenes]
    return scenes, scene_names(titles)


def lif_scenes(file: InputFile) -> list[str]:
    return _open_lif(file)[1]


def open_lif(file: InputFile) -> Reader:
    scenes, names = _open_lif(file)
    image, tile = scenes[file.scene_index(names)]
    inner = dict(image.frames.frame_sizes)
    outer = {name: size for name, size in image.sizes.items() if name not in inner and name != "M"}
    fixed = {"M": tile} if "M" in image.dims else {}

    def read_plane(index: tuple[int, ...], window: Window) -> Array:
        frame: Array = image.frame(**fixed, **dict(zip(outer, index, strict=True)))
        return frame[window]

    planes = Planes((*outer.values(), *inner.values()), image.dtype, len(outer), read_plane)
    spectra = [name for name in (*outer, *inner) if _AXES.get(name) == "c"]
    is_spectrum = spectra in (["λ"], ["Λ"]) and spectra[0] in image.coords
    bands = [f"{1e9 * one:.4g}nm" for one in image.coords[spectra[0]]] if is_spectrum else []
    axes = _axes([*outer, *inner])
    reader = array_reader(
        planes, axes, file.options, chunks=planes.chunks, names=bands, rgb="S" in inner
    )
    metres = {name.lower(): one for name, one in image.coords.items() if name in "ZYX"}
    steps = {axis: (1e6 * abs(one[1] - one[0]), "um") for axis, one in metres.items()}
    origin = {axis: round(1e6 * one[0], 6) for axis, one in metres.items() if one[1] > one[0]}
    return View(with_spacing(reader.header, steps, origin), reader.read)
