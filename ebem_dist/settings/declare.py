"""How a setting is declared, and how a value from a user is checked against its declaration."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from enum import StrEnum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from ebem_dist.errors import UsageError

IMAGES, POINTS = "images", "points"
Words = tuple[str, ...]
_NOUNS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_LIMITS = {"ge": "at least", "gt": "over", "le": "at most"}


class Effect(StrEnum):
    """What a change of a setting does to a store that has results."""

    MODEL = "model"
    LABELS = "labelling"
    MEASUREMENTS = "measuring"
    RUN = "execution"


def setting(default: Any, help: str, metavar: str | None = None, **facts: Any) -> Any:
    """A dataclass field that is also a flag, a job-file key and a keyword.

    `facts` are the optional fields of `Setting`, and the limits `ge`, `gt` and `le`.
    """
    limits = {name: facts.pop(name) for name in _LIMITS if name in facts}
    return field(
        default=default, metadata={"help": help, "metavar": metavar, "limits": limits} | facts
    )


def flag(name: str) -> str:
    return f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"


@dataclass(frozen=True)
class Setting:
    name: str
    type: Any
    """Without `| None`."""
    default: Any
    help: str
    metavar: str | None
    limits: Mapping[str, float]
    effect: Effect
    only: str | None = None
    """The kind of input that it is for, unless it is for both."""
    by_kind: Mapping[str, Any] = field(default_factory=dict)
    """Defaults that depend on the kind of input."""
    commas: bool = False
    """Whether "a,b" means two items."""
    aliases: Words = ()
    """Other spellings of the name."""
    pattern: tuple[str, str] | None = None
    """A regular expression that the text must match, and the same in words."""

    @property
    def choices(self) -> Words:
        return get_args(self.type) if get_origin(self.type) is Literal else ()

    def default_for(self, kind: str) -> Any:
        return self.by_kind.get(kind, self.default)

    def default_text(self, kind: str | None) -> str:
        """For help and the manual. It is empty where the default is off or absent."""
        values = {one: self.default_for(one) for one in ([kind] if kind else [IMAGES, POINTS])}
        texts = {k: " ".join(v) if isinstance(v, tuple) else str(v) for k, v in values.items() if v}
        if len(set(values.values())) > 1:
            return ", ".join(f"{text} for {one}" for one, text in texts.items())
        return next(iter(texts.values()), "")

    def check(self, value: Any, shown: str | None = None) -> Any:
        """The value in its declared type. `shown` is the user's name for it, if not the flag."""
        if self.type == Words:
            return self._words(value)
        plain = os.fspath(value) if isinstance(value, os.PathLike) else value
        plain = plain.item() if getattr(plain, "shape", None) == () else plain  # A NumPy scalar.
        if self.choices or (self.type is str and type(plain) is int):
            plain = str(plain).lower()
        elif self.pattern and isinstance(plain, str):  # As in Learned:Models/Mine.
            word, colon, rest = plain.partition(":")
            plain = word.lower() + colon + rest
        limits: dict[str, Any] = {**self.limits, "pattern": self.pattern and self.pattern[0]}
        with suppress(msgspec.ValidationError):
            wanted: Any = Annotated[self.type, msgspec.Meta(**limits)]
            checked = msgspec.convert(plain, wanted, strict=False)
            if self.type is not float or math.isfinite(checked):
                return checked
        raise UsageError(f"{shown or flag(self.name)} is {value!r}. Give {self._wanted}.")

    @property
    def _wanted(self) -> str:
        if self.choices:
            return f"one of {', '.join(self.choices)}"
        limits = (f"{_LIMITS[name]} {limit}" for name, limit in self.limits.items())
        return self.pattern[1] if self.pattern else ", ".join([_NOUNS[self.type], *limits])

    def _words(self, value: Any) -> Words:
        """From one item, a list, or a table such as {"pore": [1, 3]}, which means pore=1,3."""

        def texts(items: Any) -> list[str]:
            return list(map(str, items if isinstance(items, list | tuple) else [items]))

        if isinstance(value, Mapping):
            return tuple(f"{key}={','.join(texts(items))}" for key, items in value.items())
        if self.commas:
            return tuple(part.strip() for text in texts(value) for part in text.split(","))
        return tuple(texts(value))


def declared(group: Any) -> dict[str, Setting]:
    """The settings of a dataclass, whose `DEFAULTS` are the facts that most of them share."""
    found = {}
    for item in fields(group):
        optional = get_origin(item.type) in (Union, UnionType)
        [base] = set(get_args(item.type)) - {NoneType} if optional else [item.type]
        found[item.name] = Setting(item.name, base, item.default, **group.DEFAULTS | item.metadata)
    return found
