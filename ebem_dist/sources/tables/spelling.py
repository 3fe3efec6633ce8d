"""How numbers, missing values and id columns are written."""

import re

MISSING = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "\\n", "?", "-", ".")
"""In lower case. Any other word in a numeric column is an error."""

_EXPONENT = "([ed][-+]?[0-9]+)?"
_GROUPS = "[0-9]{1,3}([.,'’ \xa0\u202f][0-9]{3})+([.,][0-9]*)?"  # noqa: RUF001
_SYMBOL = " ?[$€£%]? ?"
NUMBER_LIKE = (
    rf"(?i)^[-+−(]?{_SYMBOL}"
    rf"({_GROUPS}|([0-9]+[.,]?[0-9]*|[.,][0-9]+){_EXPONENT}|inf|infinity){_SYMBOL}[-)]?$"
)
"""What a person would take for a number, whether or not it can be read without a setting."""

_NUMBER_LIKE = re.compile(NUMBER_LIKE)
_PLAIN_ID = re.compile(
    r"(?i)(id|u?uid|guid|idx|index|key|no|nr|#|unnamed: ?0|__index_level_\d+__"
    r"|(row|record|serial)[ _.]?(id|no|nr|num|number|index|names?)?)\.?"
)
_QUALIFIED_ID = re.compile(r"(?i:.*[ _.-](id|uuid)|id[ _.-].*|objid)|.*[a-z](Id|ID)")


def number_pattern(decimal: str) -> str:
    return rf"^[-+]?(([0-9]+[{decimal}]?[0-9]*|[{decimal}][0-9]+){_EXPONENT}|inf|infinity)$"


def is_number(cell: str) -> bool:
    return _NUMBER_LIKE.match(cell) is not None


def is_value(cell: str) -> bool:
    """A number, or a written mark for a missing one."""
    return is_number(cell) or (bool(cell) and cell.lower() in MISSING)


def is_plain_id(name: str) -> bool:
    return _PLAIN_ID.fullmatch(name.strip()) is not None


def is_qualified_id(name: str) -> bool:
    """Such as source_id or CustomerID, which may also refer to rows of another table."""
    return _QUALIFIED_ID.fullmatch(name.strip()) is not None
