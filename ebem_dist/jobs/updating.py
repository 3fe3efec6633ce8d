"""--update: one pass samples the new inputs and checks them for drift; then the model learns them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.engine.shards import Piece
from ebem_dist.errors import InputError
from ebem_dist.jobs.succession import Successor
from ebem_dist.mixture.summary import sample_size, thin, usable_weights
from ebem_dist.model.drift import Baseline, angles
from ebem_dist.model.record import FittedModel
from ebem_dist.model.updates import Batch, updated
from ebem_dist.store.manifest import Manifest
from ebem_dist.store.root import Generation

_JUDGED = 1 << 14
"""Rows of each part of an input by which its drift is judged."""


class _Sample(NamedTuple):
    name: str
    rows: Array
    weights: Array
    counts: Array
    """Of the whole part under the old model, by label number; then how many are badly explained."""


def update(
    current: Generation,
    manifest: Manifest,
    pieces: list[Piece],
    run: Callable[..., Iterable[list[object]]],
) -> Successor:
    """`run` maps a function over batches of pieces, on the cluster."""
    model = current.model
    assert model is not None
    if model.total is None:  # Format 1 and the estimator's files do not say.
        model = replace(
            model, total=float(sum(sum(own[1:]) for _, own in manifest.fields("counts"))) or None
        )
    rate = sample_size(len(model.names)) / 4 / max(sum(piece.size for piece in pieces), 1)
    found: dict[str, list[_Sample]] = defaultdict(list)
    for sample in (one for part in run("sample", _sample, pieces, model, rate) for one in part):
        if isinstance(sample, _Sample):
            found[sample.name].append(sample)
    kept: dict[str, Any] = {
        name: current.attributes[name]
        for name in ("numbering", "lineage", "baseline")
        if name in current.attributes
    }
    if not found:
        return Successor(
            model, kept, ["No input with new contents could be read, so the model is as it was."]
        )
    baseline, names = Baseline(**kept.get("baseline", {})), sorted(found)
    counts = [
        np.sum([one.counts for one in found[name]], axis=0).round().astype(int).tolist()
        for name in names
    ]
    shift = baseline.shift(Baseline.of([angles(own[:-1], own[-1]) for own in counts]))
    causes = [replace(baseline, unnamed=[]).drift(own[:-1], own[-1]) or shift for own in counts]
    # In an order of their own, since tasks finish in any.
    parts = [
        (i, one)
        for i, name in enumerate(names)
        for one in sorted(found[name], key=lambda one: one.rows.tobytes())
    ]
    batch = Batch(
        np.concatenate([one.rows for _, one in parts]),
        np.concatenate([one.weights for _, one in parts]),
        np.concatenate([np.full(len(one.rows), index) for index, one in parts]),
        np.array([cause is not None for cause in causes]),
    )
    result = updated(model, batch)
    drifting = {name: cause for name, cause in zip(names, causes, strict=True) if cause}
    note = f"The model learnt from {len(names):,} more inputs"
    if drifting:
        name, cause = next(iter(drifting.items()))
        note += f", of which {len(drifting):,} showed drift, such as {name}: {cause}"
    notes = [f"{note}."]
    notes += [f"New material: label {number}." for number in result.new_labels]
    if result.widened_labels:
        listed = ", ".join(map(str, result.widened_labels))
        notes.append(f"Known material that looks different, as under a new camera: label {listed}.")
    elif not result.new_labels:
        notes.append("No label was added.")
    return Successor(result.model, kept, notes, drifting)


def _sample(pieces: Sequence[Piece], model: FittedModel, rate: float) -> list[_Sample]:
    """An input that cannot be read gives nothing, and fails when it is labelled."""
    assert model.legend is not None
    found, numbers = [], np.r_[model.legend.numbers, 0]
    for piece in pieces:
        with suppress(InputError):
            for rows, weights in list(piece.read()):
                weights, rng = usable_weights(rows, weights), np.random.default_rng(0)
                if weights is not None:
                    rows, weights = rows[weights > 0], weights[weights > 0]
                size, quota = len(rows), int(np.ceil(rate * len(rows)))
                if not size:
                    continue
                judged, masses = thin(rows, weights, _JUDGED, rng)
                masses = masses * (size / masses.sum())
                labels = numbers.take(model.legend.predictor.predict(judged).labels)
                counts = np.r_[
                    np.bincount(labels, masses, numbers.max() + 1),
                    masses @ model.unexplained(judged),
                ]
                found.append(_Sample(piece.name, *thin(rows, weights, quota, rng), counts))
    return found
