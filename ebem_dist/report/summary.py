"""A store in a few lines, or as JSON. It imports little, so that it answers at once."""

from collections import Counter
from dataclasses import asdict
from statistics import median
from typing import Any

from ebem_dist.display.text import counted, encodable
from ebem_dist.result import Store
from ebem_dist.settings import IMAGES, SETTINGS, STORED
from ebem_dist.store.records import Record

_LISTED = 20


def describe(store: Store) -> dict[str, Any]:
    totals, model = store.totals, store.root.require_current().model_facts()
    counts = dict(enumerate(totals))
    valid = max(sum(counts.get(label.number, 0) for label in store.legend()), 1)
    shares = {n: count / valid for n, count in counts.items()} if totals else _weights(store)
    labels = [
        asdict(one) | {"count": counts.get(one.number, 0), "share": shares.get(one.number, 0.0)}
        for one in sorted(store.legend(), key=lambda label: label.number)
    ]
    own_models = () if model else store.fields("components", "counts")
    sizes, regions = [], []
    for _, components, own in (row for row in own_models if row[1]):
        sizes.append(components)
        if is_regions(store):
            regions.append(sum(map(bool, own[1:])))
    return {
        "store": str(store.root.folder),
        "format": store.root.format,
        "kind": store.kind,
        "k": len(model["numbers"]) if model else None,
        "model": model or None,
        "per_image_k": dict(sorted(Counter(sizes).items())) or None,
        "median_k": median(sizes) if sizes else None,
        "per_image_regions": dict(sorted(Counter(regions).items())) or None,
        "median_regions": median(regions) if regions else None,
        "labels": labels,
        "inputs": {
            s: store.statuses[s]
            for s in ("done", "failed", "empty", "skipped", "pending", "removed")
        },
        "no_data": totals[0] if totals else 0,
        "failures": store.failures,
        "drifting": store.drifting,
        "settings": {effect: store.settings.unusual(effect) for effect in STORED},
        "generation": store.root.state["current"],
        "unfinished": store.unfinished,
        "drift": store.drift,
        "last_run": next(iter(store.root.runs(last=1)), None),
    }


def is_regions(store: Store) -> bool:
    """Whether the labels are regions, of which K says nothing."""
    return store.settings.segmenting.regions


def regions_in(record: Record) -> int:
    return sum(count > 0 for count in record.counts[1:])


def _weights(store: Store) -> dict[int, float]:
    """The labels' weights in the model, which stand for their shares while nothing is labelled."""
    if not store.legend() or (legend := (model := store.fitted()).legend) is None:
        return {}
    weights = [*(float(one.weights[0]) for one in legend.pooled), model.mixture.noise]
    return {label.number: weight for label, weight in zip(legend.labels, weights, strict=False)}


def lines(facts: dict[str, Any], swatches: bool = False) -> list[str]:
    """With `swatches`, each label's colour is shown by terminal escape codes."""
    model, run, images = facts["model"], facts["last_run"], facts["kind"] == "images"
    text = []
    if model:
        passes = (
            f" ({model['passes'] + 1} passes over the data)"
            if model["passes"] and not images
            else ""
        )
        text.append(f"K = {facts['k']}: {model['reason']}{passes}")
        text += [_label(label, model, swatches) for label in facts["labels"][: 3 * _LISTED]]
        text += _more(len(facts["labels"]), 3 * _LISTED)
        text += model.get("notes", ())
        if unused := [n for i, n in enumerate(model["feature_names"]) if i not in model["columns"]]:
            text.append(f"Features that add nothing: {', '.join(unused)}")
    elif sizes := facts["per_image_regions"]:
        spread = f"median {facts['median_regions']:g}, {min(sizes)} to {max(sizes)}"
        text.append(f"Regions in each image: {spread}")
    elif sizes := facts["per_image_k"]:
        chosen = facts["settings"]["model"]
        cap = chosen.get("max_components", SETTINGS["max_components"].default_for(IMAGES))
        capped = "" if "k" in chosen else f"; {sizes.get(cap, 0)} at the cap of {cap}"
        text.append(
            f"K for each image: median {facts['median_k']:g}, {min(sizes)} to {max(sizes)}{capped}"
        )
    text += run["notes"] if run else []
    if any(facts["inputs"].values()):
        counts = [f"{n:,} {s}" for s, n in facts["inputs"].items() if n or s in ("done", "failed")]
        text.append(f"{'Images' if images else 'Files'}: {', '.join(counts)}{_this_run(run)}")
    if facts["no_data"]:
        what = "pixels hold no data" if images else "rows have no values"
        text.append(f"{facts['no_data']:,} {what}, and have label 0")
    failures = facts["failures"]
    text += [f"  {name}: {cause}" for name, cause in list(failures.items())[:_LISTED]]
    text += _more(len(failures), _LISTED)
    if drifting := facts["drifting"]:
        text.append(
            f"Drift: {counted(len(drifting), 'input')}, such as {drifting[0]}: {facts['drift'][drifting[0]]}"
        )
        text.append("  Run with --update to let the model learn them, or with --refit.")
    if run:
        text += filter(None, (run["alarm"], facts["unfinished"]))
        text.append(f"Time: {run['seconds']['all']:.1f} s")
    return [*map(encodable, text), f"Result: {facts['store']}"]


def _label(label: dict[str, Any], model: dict[str, Any], swatches: bool) -> str:
    colour, members = label["mean_colour"], label["components"]
    red, green, blue = bytes.fromhex((colour or label["colour"])[1:])
    swatch = f"\x1b[48;2;{red};{green};{blue}m    \x1b[0m " if swatches else ""
    if label["name"] == f"component {label['number']}" and members == [label["number"]]:
        mean = model["means"][model["numbers"].index(label["number"])]
        what = "mean " + " ".join(f"{value:.4g}" for value in mean[:8])
        if len(mean) > 8:
            what += " ..."
    elif members:
        noun = "components" if len(members) > 1 else "component"
        what = f"{label['name']} ({noun} {', '.join(map(str, members))})"
    else:
        what = label["name"]
    shown = f"{swatch}{colour}  " if colour else swatch
    return f"{label['number']:>5}  {shown}{label['share']:6.1%}  {what}"


def _this_run(run: dict[str, Any] | None) -> str:
    words = {"unchanged": "unchanged since the run before", "too_young": "left for the next run"}
    parts = [f"{n:,} {words[key]}" for key in words if run and (n := run["counts"].get(key))]
    return f" ({', '.join(parts)})" if parts else ""


def _more(count: int, shown: int) -> list[str]:
    return [f"  and {count - shown:,} more; see ebem info --json"] if count > shown else []
