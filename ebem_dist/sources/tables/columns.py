"""Which columns are features, which is the weight, and which names the rows."""

import difflib
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ebem_dist.errors import InputError, InputSkipped, UsageError
from ebem_dist.sources.tables.sizes import MAX_FEATURES
from ebem_dist.sources.tables.table import EMPTY, NUMBERS, TEXT, Column, Request, Table, fold

PLAIN_ID = re.compile(
    r"(?i)(id|u?uid|guid|idx|index|key|no|nr|#|unnamed: ?0|__index_level_\d+__"
    r"|(row|record|serial)[ _.]?(id|no|nr|num|number|index|names?)?)\.?"
)
_QUALIFIED_ID = re.compile(
    r"(?i:.*[ _.-](id|uuid)|id[ _.-].*|objid|parent_.*|(.*_)?(image|object|table|event|frame|slice"
    r"|sample|well|plate|file|site|field|track|roi|patient|subject)[ _.]?(number|num|no|nr|index))"
    r"|.*[a-z](Id|ID)"
)
"""Such as source_id, CustomerID or ImageNumber, which may also refer to rows of another table."""
_CLASSES = re.compile(r"(?i)label|class|cluster|target")
_CELLPROFILER = re.compile(
    r"Metadata_.*|(.*_)?(Location_\w+|AreaShape_(Center|BoundingBoxM(in|ax)imum))_[XYZ](_.*)?"
)
_LEAST_FILLED = 0.05
"""A column with a value in fewer of the rows says little, and has too few to fit in each class."""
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
    transforms: tuple[str | None, ...] = ()
    """For each feature, the transform that suits it in most files, if their format knows."""


class _Names:
    """Columns by name: as spelt, else regardless of case and outer spaces, else by an alias."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._exact = {column.name: column for column in columns}
        self._loose: dict[str, list[Column]] = defaultdict(list)
        for column in columns:
            self._loose[fold(column.name)].append(column)
        titles = set(self._loose)
        for column in columns:
            for alias in set(map(fold, column.aliases)) - titles - {""}:
                self._loose[alias].append(column)

    def expand(self, name: str) -> list[Column]:
        """One column, or all the elements of a list column or matrix."""
        members = [c for c in self._exact.values() if c.group and fold(c.group) == fold(name)]
        return members if members and name not in self._exact else [self[name]]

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
            f"there is no column {name!r}; {hint}the columns are {listed(list(self._exact))}"
        )


def choose_columns(
    tables: Sequence[Table],
    *,
    columns: Sequence[str] = (),
    weight_column: str | None = None,
    id_column: str | None = None,
    train_column: str | None = None,
) -> Selection:
    """Choose by the set of columns that most tables have. Each may still lack some."""
    roles = (weight_column, id_column, train_column)
    asked = [*columns, *(name for name in roles if name is not None)]
    schema = _common_schema(tables, asked)
    names = _Names(schema)
    weight, identifier, classes = (None if name is None else names[name].name for name in roles)
    features = [column.name for name in columns for column in names.expand(name)]
    taken = {weight, identifier, classes, *features}
    free = [column for column in schema if column.name not in taken]
    ids = {c.name: reason for c in free if (reason := _id_reason(c, names))}
    passed_over = {}
    if not columns:
        passed_over = {c.name: reason for c in free if (reason := _why_no_feature(c, names))}
        fullest = max((c.filled for c in free if c.name not in passed_over), default=0)
        for column in free:
            if column.name not in passed_over and column.filled < _LEAST_FILLED * fullest:
                passed_over[column.name] = "nearly empty"
        features = [column.name for column in free if column.name not in passed_over]
    if identifier is None:
        identifier = min(ids, key=lambda name: _ID_REASONS.index(ids[name]), default=None)
    transforms = tuple(names[name].transform for name in features)
    selection = Selection(
        tuple(features), weight, identifier, passed_over, id_column is not None, transforms
    )
    _check_selection(selection)
    return selection


def selection_for(
    model_names: Sequence[str],
    tables: Sequence[Table],
    columns: Sequence[str],
    id_column: str | None,
    weight_column: str | None = None,
) -> Selection:
    """The columns for a fitted model: its own by name, unless `columns` gives others to stand in."""
    try:
        selection = choose_columns(
            tables, columns=columns or model_names, id_column=id_column, weight_column=weight_column
        )
    except InputError:  # `check_table` then tells each table what it lacks.
        is_asked = id_column is not None
        selection = Selection(tuple(columns or model_names), weight_column, id_column, {}, is_asked)
    if len(selection.features) != len(model_names):
        raise UsageError(
            f"--columns names {len(selection.features)} columns, and the model needs "
            f"{len(model_names)}: {listed(list(model_names))}. Name those, in that order."
        )
    if set(map(fold, selection.features)) == set(map(fold, model_names)):
        return replace(selection, features=tuple(model_names))
    return selection


def check_table(table: Table, selection: Selection) -> None:
    """Raise unless the table has the selected columns, and numbers in them."""
    has_features = all(map(_Names(table.columns).get, selection.features))
    if not has_features and len(selection.features) > 1 and _holds_labels(table):
        raise InputSkipped("it holds labels or ids, and none of the measurements of the others")
    numeric_columns(table, selection)
    identifier_column(table, selection)


def check_positions(table: Table, selection: Selection, others: Sequence[str | None]) -> None:
    """Refuse columns known only by position, if there are more than the selection and `others`.

    The first three of four unnamed columns need not mean what another file's three mean.
    """
    known = {*selection.features, *selection.passed_over, selection.identifier, *others}
    groups = {column.group for column in table.columns if column.name in selection.features}
    is_unnamed = all(column.name == str(at + 1) for at, column in enumerate(table.columns))
    for column in _candidates(table):
        is_element = column.group in groups and column.name.startswith(f"{column.group}_")
        if (
            (is_unnamed or is_element)
            and column.name not in known
            and column.filled >= _LEAST_FILLED
        ):
            raise InputError(
                f"it has a column {column.name!r} that the others lack, and its columns go only by "
                "position, so they cannot be matched; say which to use with --columns"
            )


def _candidates(table: Table) -> list[Column]:
    """The columns that could be features without being asked for."""
    names = _Names(table.columns)
    return [column for column in table.columns if not _why_no_feature(column, names)]


def _holds_labels(table: Table) -> bool:
    """Whether, ids aside, it has at most one column of numbers, and those whole."""
    own = _candidates(table)
    return len(own) <= 1 and all(column.whole and not column.problem for column in own)


def named_column(table: Table, name: str) -> Column:
    return _Names(table.columns)[name]


def has_column(table: Table, name: str) -> bool:
    return _Names(table.columns).get(name) is not None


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


def is_read_as_text(name: str, request: Request) -> bool:
    """Whether a column of this name may serve as ids or classes, so that a copy needs its text."""
    asked = (request.id_column, request.options.train_column)
    if fold(name) in (fold(other) for other in asked if other) or fold(name).endswith("id"):
        return True
    return bool(PLAIN_ID.fullmatch(fold(name)) or _QUALIFIED_ID.fullmatch(name.strip()))


def _common_schema(tables: Sequence[Table], asked: Sequence[str]) -> list[Column]:
    """The columns of the largest group of like tables that has the names asked for."""
    if not tables:
        raise InputError("no table could be opened; check the inputs")
    groups: dict[frozenset[str], list[Table]] = defaultdict(list)
    for table in tables:
        groups[frozenset(fold(column.name) for column in table.columns)].append(table)

    def rank(peers: list[Table]) -> tuple[bool, bool, int, int]:
        columns = peers[0].columns
        known = {fold(name) for c in columns for name in (c.name, c.group or "", *c.aliases)}
        has_asked = known >= set(map(fold, asked))
        return has_asked, not all(map(_holds_labels, peers)), len(peers), len(columns)

    peers = max(groups.values(), key=rank)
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
        filled=sum(c.filled * rows for c, rows in versions) / sum(rows for _, rows in versions),
        transform=statistics.mode(column.transform for column, _ in versions),
    )


def _why_no_feature(column: Column, names: _Names) -> str | None:
    if reason := column.aside or _id_reason(column, names):
        return reason
    if not column.numeric:
        return column.kind
    if column.whole and not column.group and _CLASSES.fullmatch(column.name.strip()):
        return "classes, by its name"
    return "where the object is, by its name" if _CELLPROFILER.fullmatch(column.name) else None


def _id_reason(column: Column, names: _Names) -> str | None:
    if column.kind == EMPTY or column.aside or column.group or column.transform:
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
            f"no column of numbers is left to fit (passed over: {listed(left) or 'none'}); "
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


def listed(items: list[str]) -> str:
    return ", ".join(items[:12]) + (f" and {len(items) - 12:,} more" if len(items) > 12 else "")
