"""The report: one HTML page, which as a file fetches nothing and stays under 20 MB."""

import base64
import hashlib
import math
import os
import shlex
from collections.abc import Mapping
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any

from ebem_dist.analysis.evaluation import Evaluation
from ebem_dist.display.markup import render
from ebem_dist.engine.decoders import quiet_decoders
from ebem_dist.exports.destination import drafting, local_path, taken
from ebem_dist.report import gallery, measurements, model, viewer
from ebem_dist.report.inputs import InputTable
from ebem_dist.report.summary import describe
from ebem_dist.result import Store, open_store
from ebem_dist.settings import flag

_MARK = b'<meta name="generator" content="ebem-dist">'
_LISTED = 100
_MOST_BYTES, _DATA_BYTES = 20e6, 14e6
"""For the file, and for its table of inputs and its pictures."""
_TABLE_SHARE = 0.7


def write_report(
    store: Store | str | os.PathLike[str],
    path: str | os.PathLike[str],
    scores: Evaluation | None = None,
) -> Path:
    """Write a store's report, and return its path. Only an earlier report is replaced.

    `scores` are what `evaluate` gives for the store.
    """
    store, target = open_store(store), local_path(path)
    with drafting(target) as draft:
        check_free(target)
        table = InputTable.of(store)
        # The first try fits, unless hundreds of labels and runs swell the other sections.
        for budget in (_DATA_BYTES, _DATA_BYTES / 2, _DATA_BYTES / 8):
            if len(content := page_html(store, table, scores, budget).encode()) < _MOST_BYTES:
                break
        draft.write_bytes(content)
    return target


def check_free(target: Path) -> None:
    if target.is_file():
        with target.open("rb") as file:
            start = file.read(256)
        if not start or _MARK in start:
            return
    if target.exists():
        raise taken(target)


@quiet_decoders()
def page_html(store: Store, table: InputTable, scores: Evaluation | None, budget: float) -> str:
    """The table of inputs and the pictures get `budget` bytes.

    With an infinite one, the page lists every input and asks a server for the pictures.
    """
    facts, served = describe(store), math.isinf(budget)
    fitted = store.fitted() if store.legend() else None
    rows, size = table.packed(_TABLE_SHARE * budget)
    listed = len(rows["names"])
    records = table.records[: min(listed, len(store.names))]
    pictures: dict[int, Any] = {}
    if images := bool(store.kind == "images" and records):
        budget = 0 if served else budget - size
        pictures, sample = gallery.survey_images(
            store, records, fitted.features if fitted else None, budget
        )
    else:
        sample = gallery.sample_points(store, records)
    if fitted:
        sections = model.shared_sections(store, fitted, facts, sample, records)
    else:
        sections = model.per_image_sections(store, facts, records)
    bokeh, figure = viewer.canvas() if images else ("", None)
    data = {
        "served": served,
        "images": images,
        "inputs": rows,
        "pictures": pictures,
        "figure": figure,
        "labels": list(map(viewer.label_data, sections["labels"]["labels"])) if fitted else [],
        "cuts": sections["tree"]["cuts"] if sections["tree"] else None,
        **_commands(store),
    }
    scripts = [_script("report.js"), *([bokeh, _script("viewer.js")] if images else [])]
    failures = store.failures
    return render(
        "report/templates/report.html",
        **sections,
        served=served,
        data=data,
        scripts={_permission(script): script for script in scripts},
        facts=facts,
        title=facts["store"].rpartition("/")[2],
        alerts=_alerts(store, facts["last_run"], fitted),
        done=len(store.names),
        total=sum(store.totals[1:]),
        inputs={"total": len(table.records), "listed": listed, "standing_out": table.standing_out},
        scores=scores and measurements.scores(scores),
        objects=measurements.objects(store),
        runs=measurements.runs(store),
        failures=dict(islice(failures.items(), _LISTED)),
        failed=len(failures),
        flags=[flags for own in facts["settings"].values() for flags in _flags(own)],
        made=store.provenance,
    )


def _alerts(store: Store, run: dict[str, Any] | None, fitted: Any) -> list[str]:
    """What a reader must know before trusting the rest."""
    alerts = [
        store.unfinished,
        run["alarm"] if run else None,
        *(fitted.fit.notes if fitted else ()),
    ]
    return list(filter(None, alerts))


def _commands(store: Store) -> dict[str, str]:
    """The beginnings of the commands that apply what the reader chooses on the page."""
    job = ["ebem", "segment" if store.kind == "images" else "label"]
    inputs = store.provenance["inputs"] or ["INPUTS"]
    return {
        "cutting": shlex.join([*job, *inputs[:_LISTED], "-o", store.url, "--group"]),
        "naming": shlex.join(["ebem", "classes", store.url]),
    }


def _script(name: str) -> str:
    return (files("ebem_dist.report") / "templates" / name).read_text("utf-8")


def _permission(script: str) -> str:
    """A script's entry in the content security policy, under which no other can run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _flags(settings: Mapping[str, Any]) -> list[str]:
    """As they would be typed."""
    words = []
    for name, value in settings.items():
        for one in value if isinstance(value, list | tuple) else [value]:
            switch = flag(name if one else f"no_{name}")
            words.append(switch if isinstance(one, bool) else f"{flag(name)} {one}")
    return words
