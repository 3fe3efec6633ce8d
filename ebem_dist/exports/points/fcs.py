"""Each FCS file again, with one more channel that holds the labels."""

import array
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from ebem_dist.errors import InputError
from ebem_dist.exports.run import Export
from ebem_dist.extras import require
from ebem_dist.sources.tables.fcs import linear_range, read_events, read_header
from ebem_dist.sources.tables.originals import original
from ebem_dist.sources.tables.reading import format_of_file
from ebem_dist.sources.tables.sizes import spans

CHANNEL = "label"
_KEPT = re.compile(r"spill(over)?|cyt|transformation|flowcore_p\d+rm(in|ax)|p\d+(v|d|display)")
"""The keywords that say how to show the events. The others may name a patient."""


def write(job: Export) -> list[Path]:
    return job.each_input(_write_one)


def _write_one(job: Export, name: str) -> Path:
    record = job.store.record(name)
    entry = original(name, record.paths, record.fingerprint)
    if format_of_file(entry).opener != "fcs:open_fcs":
        raise InputError("it is not an FCS file; export its labels with --format csv")
    header, offset = read_header(entry.paths[0], job.store.settings_of(name).images.variable)
    events, labels = read_events(header, offset, entry.paths[0], entry.size), job.store.labels(name)
    names, markers = list(header.pnn_labels), list(header.pns_labels)
    keywords = {key: value for key, value in header.text.items() if _KEPT.fullmatch(key)}
    if header.data_type.upper() == "I":
        # FlowIO writes only floats, so integers go on their linear scale.
        for n, channel in enumerate(events.channels, 1):
            keywords[f"p{n}r"] = f"{np.ceil(linear_range(channel) / (channel['png'] or 1)):.0f}"
    else:
        events = replace(events, channels=[c | {"png": 1} for c in events.channels])
        keywords |= {k: v for k, v in header.text.items() if re.fullmatch(r"p\d+[gr]|timestep", k)}
    if CHANNEL not in names:
        names, markers = [*names, CHANNEL], [*markers, CHANNEL]
    at = names.index(CHANNEL)
    keywords[f"p{at + 1}r"] = str(len(record.counts))
    flat = array.array("f", [0]) * (header.event_count * len(names))
    values = np.frombuffer(flat, np.float32).reshape(-1, len(names))
    for first, last in spans(0, len(values), labels.chunks[0]):
        values[first:last, : header.channel_count] = events[first:last]
        values[first:last, at] = labels[first:last]
    target = job.destination.path(name, ".fcs")
    with job.destination.writing(target) as draft, draft.open("wb") as file:
        require("flowio", "cytometry", "writing FCS").create_fcs(
            file, flat, names, markers, keywords
        )
    return target
