"""Every setting, declared once. A field of a group is a flag, a job-file key and a keyword."""

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from ebem_dist.errors import UsageError
from ebem_dist.settings.declare import IMAGES, POINTS, Effect, Setting, Words, declared, flag
from ebem_dist.settings.features import Segmenting, Tidying
from ebem_dist.settings.fitting import Fitting
from ebem_dist.settings.images import ImageReading
from ebem_dist.settings.labelling import NAMED_GROUP, Labelling
from ebem_dist.settings.running import Running
from ebem_dist.settings.tables import TableReading

__all__ = ["IMAGES", "POINTS", "SETTINGS", "Effect", "Setting", "Settings", "Words", "flag"]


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

    def check(self) -> None:
        """Refuse settings that clash, or that are not for this kind of input."""
        unusual, groups = self.unusual(), self.labelling.group
        for name in unusual:
            if (only := SETTINGS[name].only) not in (None, self.kind):
                raise UsageError(
                    f"{flag(name)} is for {only}, and these are {self.kind}. Leave it out."
                )
            for other in _CLASHES.get(name, set()) & unusual.keys() - {name}:
                raise UsageError(f"{flag(name)} and {flag(other)} exclude each other. Drop one.")
        if "strength" in unusual and not self.tidying.smooth:
            raise UsageError("--strength has no effect without --smooth. Add that, or drop this.")
        if len(groups) == 1 and re.fullmatch(r"auto|[1-9]\d*", groups[0]):
            return
        if not all(map(NAMED_GROUP.fullmatch, groups)):
            raise UsageError(
                f"--group is {' '.join(groups)!r}. Give auto, a number of classes, "
                "or named groups of labels such as pore=1,3."
            )
        if groups and self.segmenting.per_image:
            raise UsageError("Named groups need one model for all images. Use --group auto or N.")


_GROUPS: dict[str, Any] = {item.name: item.type for item in fields(Settings)[1:]}
_MEMBERS = {name: declared(group) for name, group in _GROUPS.items()}
SETTINGS = {name: one for members in _MEMBERS.values() for name, one in members.items()}
_ALIASES = {alias: name for name, one in SETTINGS.items() for alias in one.aliases}

_FITTING = {*_MEMBERS["fitting"], *_MEMBERS["segmenting"]} - {"seed"}
_CLASHES = {
    "model": _FITTING,
    "regions": {*_FITTING, "group", "smooth", "min_region", "confidence", "unexplained"},
    "per_image": {"train_masks", "unexplained"},
    "train_masks": {"group", "noise", "select_features"},
    "cluster": {"scheduler"},
    "with_pixels": {"layout"},
}


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """A user's values in their declared types. None means that a setting was not given."""
    named = {_ALIASES.get(name, name): value for name, value in given.items()}
    refuse_unknown(named, SETTINGS)
    return {name: SETTINGS[name].check(v) for name, v in named.items() if v is not None}


def refuse_unknown(given: Iterable[str], known: Iterable[str]) -> None:
    known = [*known, *_ALIASES]
    for name in given:
        if name not in known:
            near = difflib.get_close_matches(name.replace("n_components", "k").lower(), known, 1)
            remedy = f"Did you mean {near[0]!r}?" if near else "See docs/settings.md for all."
            raise UsageError(f"There is no setting {name!r}. {remedy}")
