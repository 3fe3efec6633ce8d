"""Channel names and pixel sizes from OME, ImageJ, Aperio and GDAL metadata."""

import re
from xml.etree import ElementTree

from tifffile import TiffFile, TiffPage

_GDAL_METADATA = 42112


def annotations(tiff: TiffFile, key: TiffPage) -> tuple[list[str], dict[str, tuple[float, str]]]:
    """The channels' names, and (size, unit) by axis. Either may be empty."""
    try:
        if tiff.ome_metadata:
            return _ome(tiff.ome_metadata)
        if tiff.imagej_metadata:
            return [], _imagej(tiff, key)
        if match := re.search(r"^Aperio.*\|\s*MPP = ([0-9.]+)", key.description, re.DOTALL):
            return [], dict.fromkeys("yx", (float(match[1]), "micrometer"))
        return _gdal_names(key.tags.valueof(_GDAL_METADATA, "<none/>")), {}
    except (ElementTree.ParseError, ValueError, ZeroDivisionError):
        return [], {}  # The pixels are good without them.


def _ome(xml: str) -> tuple[list[str], dict[str, tuple[float, str]]]:
    pixels = ElementTree.fromstring(xml).find("{*}Image/{*}Pixels")
    if pixels is None:
        return [], {}
    steps = {
        axis.lower(): (float(size), pixels.get(f"PhysicalSize{axis}Unit", "micrometer"))
        for axis in "ZYX"
        if (size := pixels.get(f"PhysicalSize{axis}"))
    }
    return [channel.get("Name", "") for channel in pixels.findall("{*}Channel")], steps


def _imagej(tiff: TiffFile, key: TiffPage) -> dict[str, tuple[float, str]]:
    """ImageJ leaves out a slice spacing of 1, and units that equal that of x."""
    notes = tiff.imagej_metadata or {}
    unit = str(notes.get("unit", ""))
    across, down = key.resolution
    return {
        "z": (abs(float(notes.get("spacing", 1))), str(notes.get("zunit", unit))),
        "y": (1 / down, str(notes.get("yunit", unit))),
        "x": (1 / across, unit),
    }


def _gdal_names(xml: str) -> list[str]:
    """Band descriptions, or else colour interpretations."""
    root = ElementTree.fromstring(xml)
    for role in ("description", "colorinterp"):
        items = root.findall(f"Item[@role='{role}']")
        if names := [item.text or "" for item in items if item.text != "Alpha"]:
            return names
    return []
