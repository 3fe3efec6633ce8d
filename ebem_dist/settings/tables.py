"""How tables of points are read."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ebem_dist.settings.declare import POINTS, Effect, Words, setting

_SEPARATOR = r"^([\x01-\t -!#-~]|\\t|tab|space|whitespace)$", "one ASCII character, tab or space"


@dataclass(frozen=True)
class TableReading:
    DEFAULTS: ClassVar[dict[str, Any]] = {"effect": Effect.LABELS, "only": POINTS}

    columns: Words = setting(
        (),
        "Fit these columns; by default the numeric ones.",
        "A,B",
        commas=True,
        effect=Effect.MODEL,
    )
    weight_column: str | None = setting(
        None, "The column of row weights.", "NAME", effect=Effect.MODEL
    )
    train_column: str | None = setting(
        None,
        "Learn the classes in this column; rows left blank are predicted.",
        "NAME",
        effect=Effect.MODEL,
    )
    compensate: bool = setting(
        True, "Compensate an FCS file with its spillover matrix.", effect=Effect.MODEL
    )
    separator: str | None = setting(
        None, "Between a text file's cells: a character, tab or space.", "CHAR", pattern=_SEPARATOR
    )
    decimal: str | None = setting(
        None, "A text file's decimal mark: . or ,", "CHAR", pattern=("^[.,]$", "'.' or ','")
    )
    header: bool | None = setting(None, "Whether a text file's first row names its columns.")
    skip_rows: int | None = setting(None, "Lines above the table in a text file.", "N", ge=0)
    encoding: str | None = setting(None, "A text file's encoding; by default UTF-8.", "NAME")
