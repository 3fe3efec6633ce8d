"""Every setting, declared once. A field of a group is a flag, a job-file key and a keyword."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from ebem_dist.errors import UsageError
from ebem_dist.settings.declare import IMAGES, POINTS, Effect, Setting, Words, declared, flag
from ebem_dist.settings.features import Segmenting, Tidying
from ebem_dist.settings.fitting import Fitting
from ebem_dist.settings.images import ImageReading
from ebem_dist.settings.labelling import NAMED_GROUP, Labelling
from ebem_dist.settings.objects import Objects
from ebem_dist.settings.running import Running
from ebem_dist.settings.tables import TableReading

__all__ = [
    "FITTING",
    "IMAGES",
    "POINTS",
    "SETTINGS",
    "STORED",
    "Effect",
    "Setting",
    "Settings",
    "Words",
    "flag",
]


@dataclass(frozen=True)
class Settings:
    """The value of every setting, for one kind of input."""

    kind: str
    segmenting: Segmenting
    images: ImageReading
    tables: TableReading
    fitting: Fitting
    labelling: Labelling
    tidying: Tidying
    objects: Objects
    running: Running

    @classmethod
    def of(cls, kind: str, values: Mapping[str, Any]) -> "Settings":
        """From checked or stored values. What they leave out takes its default."""

        def value(one: Setting) -> Any:
            found = values.get(one.name, one.default_for(kind))
            return tuple(found) if isinstance(found, list) else found

        groups = {
            name: group(**{one.name: value(one) for one in _MEMBERS[name].values()})
            for name, group in _GROUPS.items()
        }
        return cls(kind, **groups)

    def values(self, *effects: Effect) -> dict[str, Any]:
        """The settings with these effects, or all, by name."""
        return {
            name: getattr(getattr(self, group), name)
            for group, members in _MEMBERS.items()
            for name, one in members.items()
            if one.effect in (effects or Effect)
        }

    def unusual(self, *effects: Effect) -> dict[str, Any]:
        """Those of `values` that differ from their defaults."""
        values = self.values(*effects).items()
        return {name: v for name, v in values if v != SETTINGS[name].default_for(self.kind)}

    def to_json(self) -> dict[str, dict[str, Any]]:
        """Every value that a store remembers for this kind of input, by its effect."""
        return {
            effect: {
                n: v
                for n, v in self.values(effect).items()
                if SETTINGS[n].only in (None, self.kind)
            }
            for effect in STORED
        }

    def reading(self) -> dict[str, Any]:
        """The settings that say what a model's features mean, and so go along with the model."""
        own = {*FITTING, "masks", "columns", "weight_column"} - {"normalise"}
        return {name: v for name, v in self.unusual(Effect.MODEL).items() if name not in own}

    def check(self, given: Collection[str]) -> None:
        """Refuse settings that clash, that are for the other kind of input, or that would be ignored."""
        unusual, values, groups = self.unusual(), self.values(), self.labelling.group
        if not groups:  # --group none clashes with nothing.
            unusual.pop("group", None)
        for name in unusual:
            if name in given and (only := SETTINGS[name].only) not in (None, self.kind):
                raise UsageError(
                    f"{flag(name)} is for {only}, and these are {self.kind}. Leave it out."
                )
            against = (
                unusual.keys() | given if name == "model" and name in given else unusual.keys()
            )
            for other in sorted(_CLASHES.get(name, set()) & against - {name}):
                stored = [one for one in (name, other) if one not in given]
                if len(stored) == 2:  # An earlier release let them stand together.
                    continue
                remedy = (
                    f"The store has {flag(stored[0])}: add --reset {stored[0]}"
                    if stored
                    else "Drop one"
                )
                raise UsageError(f"{flag(name)} and {flag(other)} exclude each other. {remedy}.")
        for name, needed in _NEEDS.items():
            if name in unusual and name in given and not values[needed]:
                raise UsageError(
                    f"{flag(name)} has no effect without {flag(needed)}. Add that, or drop this."
                )
        if len(groups) == 1 and re.fullmatch(r"auto|[1-9]\d*", groups[0]):
            return
        if not all(map(NAMED_GROUP.fullmatch, groups)):
            raise UsageError(
                f"--group is {' '.join(groups)!r}. Give auto, none, a number of classes, "
                "or named groups of labels such as pore=1,3."
            )
        if groups and self.segmenting.per_image:
            raise UsageError("Named groups need one model for all images. Use --group auto or N.")


_GROUPS: dict[str, Any] = {item.name: item.type for item in fields(Settings)[1:]}
_MEMBERS = {name: declared(group) for name, group in _GROUPS.items()}
SETTINGS = {name: one for members in _MEMBERS.values() for name, one in members.items()}
_ALIASES = {alias: name for name, one in SETTINGS.items() for alias in one.aliases}

STORED = (Effect.MODEL, Effect.LABELS, Effect.MEASUREMENTS)
"""A store remembers the settings with these effects."""
FITTING = {*_MEMBERS["fitting"], *_MEMBERS["segmenting"], "train_column"} - {"device"}
_NEEDS = {
    "min_object": "objects",
    "split_objects": "objects",
    "object_classes": "objects",
    "strength": "smooth",
    "coarseness": "regions",
    "class_names": "train_masks",
}
_CLASHES = {
    "model": FITTING - {"seed", "normalise"},
    "regions": FITTING - {"seed", "features"}
    | {"group", "smooth", "min_region", "confidence", "unexplained"},
    "train_column": {"group", "noise", "select_features"},
    "refit": {"update"},
    "per_image": {"train_masks", "unexplained"},
    "train_masks": {"group", "noise", "select_features"},
    "cluster": {"scheduler"},
    "with_pixels": {"layout"},
}


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """A user's values in their declared types. None means that a setting was not given."""
    named = {_ALIASES.get(name, name): value for name, value in given.items()}
    refuse_unknown(named, SETTINGS)
    values = {name: SETTINGS[name].check(v) for name, v in named.items() if v is not None}
    if [text.lower() for text in values.get("group", ())] == ["none"]:
        values["group"] = ()
    if "reset" in values:
        values["reset"] = tuple(text.lstrip("-").replace("-", "_") for text in values["reset"])
        refuse_unknown(values["reset"], SETTINGS)
    return values


def refuse_unknown(given: Iterable[str], known: Iterable[str]) -> None:
    known = [*known, *_ALIASES]
    for name in given:
        if name not in known:
            near = difflib.get_close_matches(name.replace("n_components", "k").lower(), known, 1)
            remedy = f"Did you mean {near[0]!r}?" if near else "See docs/settings.md for all."
            raise UsageError(f"There is no setting {name!r}. {remedy}")
