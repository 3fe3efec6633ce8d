"""Cytometry files. FlowIO reads the header, and the events are then read by range.

Of the header, only the channels' names and scales leave this module: the rest may name a patient.
"""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.extras import require
from ebem_dist.fs import open_binary
from ebem_dist.sources.tables.arrays import ArraySource, RawArray
from ebem_dist.sources.tables.sizes import block_length, check_shape
from ebem_dist.sources.tables.table import NUMBERS, Column, Request, Table

_SCATTER = re.compile(r"(?i)(fsc|ssc|fs|ss|[a-z]ssc|forward scatter|side scatter)(?![a-z])")
_MASS = re.compile(r"\(?[A-Z][a-z]{0,3}\d{2,3}\)?D[id]")
_BOOKKEEPING = re.compile(
    r"(?i)(hdr-t|time|(event|cell)[ _]?(length|count|#|number)|center|offset|width|residual"
    r"|file ?number|sample ?id|original_id|label|cluster)(?![a-z]).*"
)
_COMPENSATED = re.compile(r"(?i)^(fj)?comp-")
_TRANSFORMED_BELOW = 32
"""Logicle, logarithmic and arcsinh scales end far below this, and raw signals far above."""


@dataclass(frozen=True, slots=True, eq=False)
class Events:
    """The events on their linear scale, as an array (events, channels) that is read by slices."""

    stored: RawArray
    channels: list[dict[str, Any]]
    """FlowIO's range (pnr), logarithmic amplifier (pne) and gain (png) of each channel."""
    unmixing: tuple[list[int], Array] | None = None
    """The channels to compensate, and the inverse of their spillover matrix."""

    def __getitem__(self, rows: slice) -> Array:
        stored = self.stored[rows]
        values = np.empty((len(stored), len(self.channels)), order="F")
        for at, channel in enumerate(self.channels):
            own, (decades, lowest) = stored[f"f{at}"], channel["pne"]
            if own.dtype.kind == "u":  # Bits above the channel's range are not part of the value.
                own = own.astype(np.uint64) % 2 ** math.ceil(math.log2(channel["pnr"]))
            if decades > 0:
                own = lowest * 10 ** (decades / channel["pnr"] * own.astype(np.float64))
            np.divide(own, channel["png"] or 1, out=values[:, at], dtype=np.float64)
        if self.unmixing:
            mixed, inverse = self.unmixing
            values[:, mixed] = values[:, mixed] @ inverse
        return values


def open_fcs(request: Request) -> Table:
    header, offset = read_header(request.path, request.variable)
    events, rows = read_events(header, offset, request.path, request.entry.size), header.event_count
    names = [name.strip() for name in header.pnn_labels]
    signals = [at for at, n in enumerate(names) if not (_SCATTER.match(n) or _BOOKKEEPING.match(n))]
    raw = _untransformed(header, events, signals)
    # Compensation is linear, so a file that has been transformed is past it.
    if raw == signals and request.options.compensate:
        events = replace(events, unmixing=_unmixing(header, names))
    cofactor = _cofactor(header, names, raw)
    transforms = {at: f"arcsinh:{cofactor:g}" if at in raw else "none" for at in signals}
    markers = [marker.strip() for marker in header.pns_labels]
    asides = [_why_aside(name, names) for name in names]
    taken = names + [marker for marker, why in zip(markers, asides, strict=True) if not why]
    columns = tuple(
        Column(
            _title(name, marker, [*taken, marker] if asides[at] else taken),
            str(at + 1),
            NUMBERS,
            fits_float32=header.data_type.upper() != "D",
            aliases=(name, marker, re.sub(r"^\d{2,3}[A-Z][a-z]?_", "", marker)),
            aside=asides[at],
            transform=transforms.get(at),
        )
        for at, (name, marker) in enumerate(zip(names, markers, strict=True))
    )
    notes = ("Events are compensated with the spillover matrix of their file.",)
    source = ArraySource(events, block_length(len(columns)))
    return Table(request.entry, rows, columns, source, notes=notes if events.unmixing else ())


def read_header(path: str, variable: str | None) -> tuple[Any, int]:
    """FlowIO's header of the chosen data set, and the byte at which that set begins."""
    flowio = require("flowio", "cytometry", "reading FCS")
    found, offset = [], 0
    try:
        while True:
            with open_binary(path) as stream:
                header = flowio.FlowData(stream, only_text=True, nextdata_offset=offset)
            found.append((header, offset))
            if (step := int(header.text.get("nextdata", 0))) <= 0:
                break
            offset += step
    except (InputError, OSError):
        raise
    except Exception:  # Its text is left out, since it may quote the header.
        raise InputError("it is cut off, damaged or not FCS; export or copy it again") from None
    numbers = [str(at + 1) for at in range(len(found))]
    if len(found) > 1 and variable not in numbers:
        raise InputError(
            f"it holds {len(found)} data sets; choose one with --variable 1 to {len(found)}"
        )
    return found[numbers.index(variable) if variable in numbers else 0]


def read_events(header: Any, offset: int, path: str, size: int) -> Events:
    text, count = header.text, len(header.channels)
    check_shape(header.event_count, count)
    order = {"1,2,3,4": "<", "1,2": "<", "4,3,2,1": ">", "2,1": ">"}.get(text["byteord"].strip())
    kind = {"F": "f", "D": "f", "I": "u"}.get(header.data_type.upper())
    bits = [text[f"p{n}b"].strip() for n in range(1, count + 1)]
    is_list = text.get("mode", "L").upper() == "L" and count == header.channel_count
    if not (order and kind and is_list and set(bits) <= {"8", "16", "32", "64"}):
        raise InputError("its events are in a form that is not read; export it as FCS 3.0 or 3.1")
    # FCS 3.2 lets a channel have another type than its file.
    kinds = [
        {"I": "u", "F": "f", "D": "f"}.get(text.get(f"p{n + 1}datatype"), kind)
        for n in range(count)
    ]
    dtype = np.dtype([("", f"{order}{k}{int(b) // 8}") for k, b in zip(kinds, bits, strict=True)])
    start = header.header["data_start"] or int(text["begindata"])
    stop = header.header["data_stop"] or int(text["enddata"])
    if header.event_count * dtype.itemsize > min(stop + 1, size - offset) - start:
        raise InputError(
            f"it declares {header.event_count:,} events but holds fewer; export or copy it again"
        )
    channels = [header.channels[n] for n in range(1, count + 1)]
    if header.time_index is not None and (step := float(text.get("timestep", "").strip() or 1)):
        channels[header.time_index] = channels[header.time_index] | {"png": 1 / step}
    return Events(RawArray(path, offset + start, (header.event_count,), dtype), channels)


def linear_range(channel: dict[str, Any]) -> float:
    decades, lowest = channel["pne"]
    return float(lowest * 10**decades if decades else channel["pnr"])


def _untransformed(header: Any, events: Events, signals: list[int]) -> list[int]:
    """Those of the signals that other software has not yet put on a logarithm-like scale."""
    head = events[0 : min(header.event_count, 10_000)][:, signals]
    if not np.any(abs(head) >= _TRANSFORMED_BELOW):
        return []
    # R's flowCore records the new range of each channel that it has transformed.
    is_marked = header.text.get("transformation") == "custom"
    tops = {at: float(header.text.get(f"flowcore_p{at + 1}rmax", "inf")) for at in signals}
    return [at for at in signals if not (is_marked and tops[at] < _TRANSFORMED_BELOW)]


def _cofactor(header: Any, names: list[str], signals: list[int]) -> float:
    """The customary 5 for mass cytometry, and 150 for fluorescence on the common range of 2**18.

    On other ranges it is in proportion, up to the 2**22 of spectral instruments.
    """
    if any(map(_MASS.fullmatch, names)) or re.search(
        "(?i)cytof|helios", header.text.get("cyt", "")
    ):
        return 5
    tops = [linear_range(header.channels[at + 1]) for at in signals]
    bits = min(22, math.ceil(math.log2(max([2, *tops]))))
    return float(f"{150 * 2.0 ** (bits - 18):.2g}")


def _unmixing(header: Any, names: list[str]) -> tuple[list[int], Array] | None:
    spill = header.text.get("spillover") or header.text.get("spill") or ""
    if not spill.strip(" 0") or any(map(_COMPENSATED.match, names)):
        return None
    try:
        first, *items = (item.strip() for item in spill.split(","))
        count = int(first)
        matrix = np.array(items[count:], float).reshape(count, count)
        if np.array_equal(matrix, np.eye(count)):
            return None
        # Some instruments give the channels' numbers in place of their names.
        places = {str(at + 1): at for at in range(len(names))} | {
            n: at for at, n in enumerate(names)
        }
        return [places[name] for name in items[:count]], np.linalg.inv(matrix)
    except (ValueError, KeyError):
        raise InputError(
            "its spillover matrix is damaged, or is for channels that the file does not have; "
            "if the events are already compensated, give --no-compensate"
        ) from None


def _title(name: str, marker: str, taken: list[str]) -> str:
    """The marker, with its detector if that is needed to tell it from another."""
    if not marker or marker == name or _SCATTER.match(name) or _BOOKKEEPING.match(name):
        return name
    return marker if taken.count(marker) == 1 else f"{marker} ({name})"


def _why_aside(name: str, names: list[str]) -> str | None:
    if _BOOKKEEPING.match(name):
        return "about the acquisition, not the cell"
    if any(other != name and _COMPENSATED.sub("", other) == name for other in names):
        return "the file has it compensated too"
    # Width is about area over height, so the three lie on a curved sheet that no Gaussian fits.
    if name.endswith(("-H", "-W")) and f"{name[:-2]}-A" in names:
        return "the height or width of a pulse whose area is fitted"
    return None
