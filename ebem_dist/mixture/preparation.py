"""What is done to raw values before a mixture sees them: fill values go, and a transform applies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import UsageError

COFACTOR = 5.0
"""The usual cofactor of mass cytometry."""


def parse_transform(text: str) -> tuple[str, float]:
    """The function's name and its cofactor, from "none", "log" or "arcsinh[:COFACTOR]"."""
    name, colon, number = str(text).partition(":")
    try:
        cofactor = float(number) if colon else COFACTOR
    except ValueError:
        cofactor = math.nan
    known = name == "arcsinh" or (name in ("none", "log") and not colon)
    if not (known and 0 < cofactor < math.inf):
        raise UsageError(
            f"transform is {text!r}. Give none, log, arcsinh, or arcsinh:COFACTOR with a positive "
            "number, such as arcsinh:150."
        )
    return name, cofactor


@dataclass(frozen=True, eq=False)
class Preparation:
    transforms: tuple[str, ...] = ()
    """One for each column, or none at all."""
    fill_limits: Array | None = None
    """(2, d): a raw value is a fill value, and so missing, unless it lies between these."""

    @classmethod
    def of(cls, transform: str | Sequence[str], fill_limits: Array) -> "Preparation":
        """From one transform for all columns, or one for each."""
        d = fill_limits.shape[1]
        each = (transform,) * d if isinstance(transform, str) else tuple(transform)
        if len(each) != d:
            raise UsageError(
                f"transform has {len(each)} values for {d} features. "
                "Give one value, or one for each feature."
            )
        needed = any(parse_transform(text)[0] != "none" for text in set(each))
        return cls(each if needed else (), fill_limits if np.isfinite(fill_limits).any() else None)

    @property
    def changes_values(self) -> bool:
        return bool(self.transforms) or self.fill_limits is not None

    def apply(self, rows: Array) -> Array:
        """(n, d) raw rows in the mixture's units. The log of zero or less is missing too."""
        if not self.changes_values:
            return rows
        values = rows.astype(np.result_type(rows, np.float32))
        if self.fill_limits is not None:
            values[(rows <= self.fill_limits[0]) | (rows >= self.fill_limits[1])] = np.nan
        for name, cofactor, columns in self._groups:
            part = values[:, columns]
            if name == "log":
                values[:, columns] = np.log(np.where(part > 0, part, np.nan))
            else:
                values[:, columns] = np.arcsinh(part / cofactor)
        return values

    def invert(self, values: Array) -> Array:
        """(..., d) values in the raw units again."""
        raw = np.array(values, np.float64)
        for name, cofactor, columns in self._groups:
            part = raw[..., columns]
            raw[..., columns] = np.exp(part) if name == "log" else cofactor * np.sinh(part)
        return raw

    @cached_property
    def _groups(self) -> list[tuple[str, float, Array | slice]]:
        """Each transform in use, with the columns that have it."""
        groups: list[tuple[str, float, Array | slice]] = []
        for text in set(self.transforms) - {"none"}:
            has = np.array(self.transforms) == text
            groups.append((*parse_transform(text), slice(None) if has.all() else has))
        return groups
