"""What a new generation takes over from the one before: label numbers, and what they mean."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ebem_dist.model.drift import Baseline
from ebem_dist.model.legend import legend_of
from ebem_dist.model.record import FittedModel
from ebem_dist.settings import Settings
from ebem_dist.store.folder import Damaged
from ebem_dist.store.root import Generation

_ANEW = "The labels are numbered anew."


@dataclass(frozen=True)
class Successor:
    model: FittedModel | None
    """With its legend."""
    attributes: dict[str, Any] = field(default_factory=dict)
    """Of the new generation, where they are not those of a fresh start."""
    notes: list[str] = field(default_factory=list)
    drifting: dict[str, str] = field(default_factory=dict)
    """Of an update: how its inputs were unlike those that the model knew before."""


def succeed(
    model: FittedModel | None, settings: Settings, current: Generation | None, refitted: bool
) -> Successor:
    """The model of a first fit, a refit or a relabel, with its legend."""
    if model is None:
        return Successor(None)
    groups, old = settings.labelling.group, None
    with suppress(Damaged):  # A refit is the way out, if both copies of a model are lost.
        old = current.model if current else None
    if current is None or old is None:
        return _numbered_anew(model, groups, [])
    same_groups = groups == current.settings.labelling.group
    numbering = {"numbering": current.attributes["numbering"]}
    known = current.attributes.get("baseline", {})
    if not refitted and same_groups:
        return Successor(model, numbering | {"baseline": known})
    if not refitted:
        baseline = replace(Baseline(**known).first(1), unnamed=[])
        found = _numbered_anew(model.without_legend(), groups, [_ANEW])
        return replace(found, attributes={"baseline": asdict(baseline)})
    if settings.fitting.model or model.names != old.names:
        return _numbered_anew(model, groups, [_ANEW])
    from ebem_dist.model.renumbering import renumbered

    model, unnamed = renumbered(model, old, groups, same_groups)
    if not same_groups or bool(model.classes) != bool(old.classes):
        return Successor(model, notes=[_ANEW])
    assert model.legend is not None and old.legend is not None
    now, before = set(model.legend.numbers.tolist()), set(old.legend.numbers.tolist())
    changes = {"kept": now & before, "new": now - before, "retired": before - now}
    parts = [f"{', '.join(map(str, sorted(own)))} {word}" for word, own in changes.items() if own]
    notes = [f"Labels after the refit: {'; '.join(parts)}."]
    if unnamed:
        notes.append(
            f"Label {', '.join(map(str, unnamed))} is unlike every named group. Name it, or join it "
            "to one, with ebem classes; until then, inputs that have it are flagged as drift."
        )
    return Successor(model, numbering | {"baseline": {"unnamed": unnamed}}, notes)


def _numbered_anew(model: FittedModel, groups: Sequence[str], notes: list[str]) -> Successor:
    legend = model.legend or legend_of(model, groups)
    if tuple(groups) == ("auto",) and legend.predictor.classes == 1 < len(model.mixture):
        notes = [
            *notes,
            "The components form one class. To part it, give --group N or --group none.",
        ]
    return Successor(replace(model, legend=legend), notes=notes)
