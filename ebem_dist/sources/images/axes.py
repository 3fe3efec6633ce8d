"""The spatial axes of stacks, and their physical sizes."""

from collections.abc import Mapping
from dataclasses import replace
from math import isfinite

from ebem_dist.sources.images.header import Header

_METRES = {
    "angstrom": 1e-10,
    "nanometer": 1e-9,
    "micrometer": 1e-6,
    "millimeter": 1e-3,
    "centimeter": 1e-2,
    "meter": 1.0,
    "kilometer": 1e3,
    "foot": 0.3048,
}
# ImageJ labels print resolution as inches, so those are left out.
_SPELLINGS = {
    "\u00c5": "angstrom",
    "\u212b": "angstrom",
    "nm": "nanometer",
    **dict.fromkeys(("\u00b5m", "\u03bcm", "\\u00B5m", "um", "micron", "microns"), "micrometer"),
    "mm": "millimeter",
    "cm": "centimeter",
    "m": "meter",
    "km": "kilometer",
}


def spatial_axes(sizes: Mapping[str, int]) -> str:
    """Time and depth count only where there is more than one plane."""
    return "".join(axis for axis in "tz" if sizes.get(axis, 1) > 1) + "yx"


def with_spacing(header: Header, steps: Mapping[str, tuple[float, str]]) -> Header:
    """Add pixel sizes, given as (size, unit) by axis, if every space axis has a real one."""
    known = {
        axis: (size, name)
        for axis, (size, unit) in steps.items()
        if (name := _SPELLINGS.get(unit, unit)) in _METRES and isfinite(size) and size > 0
    }
    if not known.keys() >= set(header.axes) - {"t"}:
        return header
    unit = known["x"][1]
    known["t"] = (1.0, unit)
    spacing = tuple(
        float(size) * (_METRES[name] / _METRES[unit])
        for size, name in (known[axis] for axis in header.axes)
    )
    return replace(header, spacing=spacing, unit=unit)
