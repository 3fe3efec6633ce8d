"""Which columns are features, which is the weight, and which names the rows."""

import difflib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ebem_dist.errors import InputError
from ebem_dist.sources.tables.sizes import MAX_FEATURES
from ebem_dist.sources.tables.table import EMPTY, NUMBERS, TEXT, Column, Request, Table, fold

PLAIN_ID = re.compile(
    r"(?i)(id|u?uid|guid|idx|index|key|no|nr|#|unnamed: ?0|__index_level_\d+__"
    r"|(row|record|serial)[ _.]?(id|no|nr|num|number|index|names?)?)\.?"
)
_QUALIFIED_ID = re.compile(r"(?i:.*[ _.-](id|uuid)|id[ _.-].*|objid)|.*[a-z](Id|ID)")
"""Such as source_id or CustomerID, which may also refer to rows of another table."""
_NAMED, _INDEX, _COUNTER, _REFERENCE = _ID_REASONS = (
    "a row number or id, by its name",
    "the index of a data frame",
    "a row number: consecutive whole numbers",
    "an id, by its name",
)
"""The best default identifier first."""


@dataclass(frozen=True, slots=True)
class Selection:
    """The part that each column plays."""

    features: tuple[str, ...]
    weight: str | None = None
    identifier: str | None = None
    passed_over: dict[str, str] = field(default_factory=dict)
    """The reason for each column that was left out without being asked."""
    needs_identifier: bool = False
    """Whether the user named the identifier, so that every file must have it."""


class _Names:
    """Columns by name: as spelt, or else regardless of case and surrounding spaces."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._exact = {column.name: column for column in columns}
        self._loose: dict[str, list[Column]] = defaultdict(list)
        for column in columns:
            self._loose[fold(column.name)].append(column)

    def get(self, name: str) -> Column | None:
        matches = [self._exact[name]] if name in self._exact else self._loose.get(fold(name), [])
        if len(matches) > 1:
            spellings = " or ".join(repr(column.name) for column in matches)
            raise InputError(f"column {name!r} may mean {spellings}; spell it exactly")
        return matches[0] if matches else None

    def __getitem__(self, name: str) -> Column:
        if column := self.get(name):
            return column
        close = difflib.get_close_matches(fold(name), self._loose, n=1)
        hint = f"did you mean {self._loose[close[0]][0].name!r}? " if close else ""
        raise InputError(
            f"there is no column {name!r}; {hint}the columns are {_listed(list(self._exact))}"
        )


def choose_columns(
    tables: Sequence[Table],
    *,
    columns: Sequence[str] = (),
    weight_column: str | None = None,
    id_column: str | None = None,
) -> Selection:
    """Choose by the set of columns that most tables have. Each may still lack some."""
    asked = [name for name in (*columns, weight_column, id_column) if name is not None]
    schema = _common_schema(tables, asked)
    names = _Names(schema)
    weight = None if weight_column is None else names[weight_column].name
    identifier = None if id_column is None else names[id_column].name
    features = [names[name].name for name in columns]
    free = [column for column in schema if column.name not in {weight, identifier, *features}]
    ids = {c.name: reason for c in free if (reason := _id_reason(c, names))}
    passed_over = {}
    if not columns:
        passed_over = {
            c.name: ids.get(c.name, c.kind) for c in free if c.name in ids or not c.numeric
        }
        features = [column.name for column in free if column.name not in passed_over]
    if identifier is None:
        identifier = min(ids, key=lambda name: _ID_REASONS.index(ids[name]), default=None)
    selection = Selection(tuple(features), weight, identifier, passed_over, id_column is not None)
    _check_selection(selection)
    return selection


def numeric_columns(table: Table, selection: Selection) -> list[Column]:
    """The columns of the features and then of any weight. Raises if the table lacks one."""
    names = _Names(table.columns)
    wanted = (*selection.features, selection.weight)
    found = [names[name] for name in wanted if name is not None]
    for column in found:
        if column.problem:
            raise InputError(column.problem)
        if column.kind not in (NUMBERS, EMPTY):
            raise InputError(
                f"column {column.name!r} holds {column.kind}, not numbers; "
                "convert it, or choose other columns with --columns"
            )
    return found


def identifier_column(table: Table, selection: Selection) -> Column | None:
    """None also where the table lacks an identifier that the user did not ask for."""
    if selection.identifier is None:
        return None
    names = _Names(table.columns)
    find = names.__getitem__ if selection.needs_identifier else names.get
    return find(selection.identifier)


def may_be_id(name: str, request: Request) -> bool:
    """Whether a column of this name may be chosen as the id, so that a copy must keep its text."""
    name = fold(name)
    is_asked = name == fold(request.id_column or "")
    return is_asked or bool(PLAIN_ID.fullmatch(name) or re.search("^id|id$", name))


def _common_schema(tables: Sequence[Table], asked: Sequence[str]) -> list[Column]:
    """The columns of the largest group of like tables that has the names asked for."""
    if not tables:
        raise InputError("no table could be opened; check the inputs")
    groups: dict[frozenset[str], list[Table]] = defaultdict(list)
    for table in tables:
        groups[frozenset(fold(column.name) for column in table.columns)].append(table)
    wanted = set(map(fold, asked))
    peers = groups[max(groups, key=lambda names: (wanted <= names, len(groups[names])))]
    lookups = [(_Names(table.columns), table.rows) for table in peers]
    return [
        _vote([(names[column.name], rows) for names, rows in lookups])
        for column in peers[0].columns
    ]


def _vote(versions: list[tuple[Column, int]]) -> Column:
    """One column as most files, or for a row number most rows, have it."""
    filled = [column for column, _ in versions if column.kind != EMPTY]
    kinds = [column.kind for column in filled] or [EMPTY]
    counted = sum(rows if column.consecutive else -rows for column, rows in versions)
    return replace(
        versions[0][0],
        kind=NUMBERS if 2 * kinds.count(NUMBERS) >= len(kinds) else min(kinds, key=NUMBERS.__eq__),
        whole=all(column.whole for column in filled if column.numeric),
        consecutive=counted >= 0,
    )


def _id_reason(column: Column, names: _Names) -> str | None:
    if column.kind == EMPTY:
        return None
    if column.index:
        return _INDEX
    # A refractive "index" is a measurement, and "row" beside "col" is a position.
    is_discrete = column.whole or column.kind in (TEXT, "categories")
    name = fold(column.name)
    is_position = name == "row" and (names.get("col") or names.get("column"))
    if PLAIN_ID.fullmatch(name) and not is_position and (is_discrete or name == "id"):
        return _NAMED
    if column.numeric and column.consecutive:
        return _COUNTER
    return _REFERENCE if is_discrete and _QUALIFIED_ID.fullmatch(column.name.strip()) else None


def _check_selection(selection: Selection) -> None:
    features = selection.features
    if not features:
        left = [f"{name} ({reason})" for name, reason in selection.passed_over.items()]
        raise InputError(
            f"no column of numbers is left to fit (passed over: {_listed(left) or 'none'}); "
            "name the features with --columns"
        )
    if len(features) > MAX_FEATURES:
        raise InputError(
            f"there are {len(features):,} features and the limit is {MAX_FEATURES:,}; "
            "choose fewer with --columns, or reduce them first"
        )
    used = [*features, selection.weight]
    if len(set(used)) < len(used):
        raise InputError(
            f"column {max(used, key=used.count)!r} is given twice; "
            "name it once, in --columns or as --weight-column"
        )


def _listed(items: list[str]) -> str:
    return ", ".join(items[:12]) + (f" and {len(items) - 12:,} more" if len(items) > 12 else "")
