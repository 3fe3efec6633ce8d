"""Scoring a store's labels against a truth."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from ebem_dist.analysis.matching import UNMATCHED, KnownLabels
from ebem_dist.analysis.originals import element
from ebem_dist.analysis.scores import Confusion, Pairs, Scores, added
from ebem_dist.analysis.truth import Truth, class_text, open_truth
from ebem_dist.display.text import counted, encodable
from ebem_dist.errors import InputError, UsageError
from ebem_dist.result import Store, open_store

_THREADS = 4


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Inputs that were trained on are left out of the totals, unless there are no others."""

    overall: Scores
    """Over all pixels or rows together."""
    mean_of_inputs: Scores
    trained_on: Scores | None
    """The same as `overall`, for the inputs that were set apart."""
    held_out: bool
    """False if the totals are, or may be, of inputs that were trained on."""
    confusion: pd.DataFrame
    """Counts, with a row for each true class and a column for each label."""
    classes: pd.DataFrame
    inputs: pd.DataFrame
    input_classes: pd.DataFrame
    notes: list[str]
    failures: dict[str, str]
    """Why an input that has a truth could not be scored."""

    @property
    def totals(self) -> pd.DataFrame:
        """`overall`, and the other totals where they say something more."""
        rows = {"overall": self.overall}
        if len(self.inputs) > 1:
            rows["mean of inputs"] = self.mean_of_inputs
        if self.trained_on:
            rows["trained on"] = self.trained_on
        return pd.DataFrame(list(rows.values()), list(rows))

    def to_json(self) -> dict[str, Any]:
        """In plain values, with the overall scores at the top level."""
        tables = {name: getattr(self, name) for name in ("classes", "inputs", "input_classes")}
        found = self.overall._asdict() | {
            "held_out": self.held_out,
            "mean_of_inputs": self.mean_of_inputs._asdict(),
            "trained_on": self.trained_on and self.trained_on._asdict(),
            "confusion": {
                "classes": self.confusion.index.tolist(),
                "labels": self.confusion.columns.tolist(),
                "counts": self.confusion.to_numpy().tolist(),
            },
            **{name: table.to_dict("records") for name, table in tables.items()},
            "notes": self.notes,
            "failures": self.failures,
        }
        return dict(_without_nan(found))


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_nan, value))
    return None if isinstance(value, float) and math.isnan(value) else value


def evaluate(
    store: Store | str | os.PathLike[str],
    truth: Any = None,
    *,
    column: str | None = None,
    unlabelled: str | int | None = None,
) -> Evaluation:
    """Score a store's labels against masks, polygons, files of classes or a column.

    `truth` is a file or folder, an array, or arrays by input name. `column` names a column of the
    truth's files or, with no `truth`, of the inputs. The truth's value `unlabelled` is left out:
    by default 0, unless the truth is binary or 0 was trained as a class; "none" leaves out nothing.
    """
    store = open_store(store)
    if not store.names:
        raise UsageError(f"{store.url} holds no labels. Make some with ebem segment or ebem label.")
    counts, failures = _count(store, open_truth(store, truth, column))
    notes = []
    if without := len(store.names) - len(counts) - len(failures):
        notes.append(f"{counted(without, 'input')} with no truth: left out.")
    known = KnownLabels.of(store, next(iter(counts)))
    if unlabelled is None:
        unlabelled = "none" if _is_zero_a_class(counts, known, notes) else 0
    counts = _scored(counts, class_text(unlabelled), notes, element(store))
    counts, fixed = known.applied(counts, notes)
    trained = sorted(counts.keys() & set(store.trained_on))
    tested = sorted(counts.keys() - set(trained))
    if trained and tested:
        notes.append(f"{counted(len(trained), 'input')} that the model was trained on: set apart.")
    elif trained:
        notes.append(
            "The model was trained on every input that has a truth. Unless this truth marks other "
            "places than the training did, these scores flatter it."
        )
    elif known.trained and not store.trained_on:
        notes.append("The model does not record what it was trained on, so nothing is set apart.")
    own_models = store.record(next(iter(counts))).components is not None
    total = added(counts[name] for name in tested or trained)
    shared = None if own_models else Confusion.of(total).matching(fixed)
    matched = {name: _Matched.of(pairs, shared) for name, pairs in counts.items()}
    overall, mean = _pooled([matched[name] for name in tested or trained], shared)
    return Evaluation(
        overall.scores,
        mean,
        _pooled([matched[n] for n in trained], shared)[0].scores if trained and tested else None,
        bool(tested) and (bool(store.trained_on) or not known.trained),
        pd.DataFrame(overall.confusion.counts, overall.confusion.classes, overall.confusion.labels),
        pd.DataFrame(overall.class_rows()),
        pd.DataFrame(
            {"name": encodable(name), "trained_on": name in trained, "scored": one.pairs.total()}
            | one.scores._asdict()
            for name, one in matched.items()
        ),
        pd.DataFrame(
            {"name": encodable(name)} | row
            for name, one in matched.items()
            for row in one.class_rows()
        ),
        notes,
        failures,
    )


@dataclass(frozen=True, eq=False)
class _Matched:
    """Counts, with each true class's label, and the scores that follow."""

    pairs: Pairs
    confusion: Confusion
    matching: Mapping[str, int]
    scores: Scores

    @classmethod
    def of(cls, pairs: Pairs, matching: Mapping[str, int] | None) -> "_Matched":
        """With no `matching`, the best one for these counts alone."""
        confusion = Confusion.of(pairs)
        matching = confusion.matching({}) if matching is None else matching
        return cls(pairs, confusion, matching, confusion.scores(matching))

    def class_rows(self) -> list[dict[str, Any]]:
        columns = self.confusion.by_class(self.matching)
        return [
            {"class": true, "label": self.matching.get(true, UNMATCHED)}
            | {name: values[row].item() for name, values in columns.items()}
            for row, true in enumerate(self.confusion.classes)
        ]


def _pooled(parts: Sequence[_Matched], shared: Mapping[str, int] | None) -> tuple[_Matched, Scores]:
    """All these inputs as one, and the mean of their scores."""
    # pandas passes over the kappa of an input with one class, which is undefined.
    mean = Scores(*pd.DataFrame([part.scores for part in parts]).mean().tolist())
    total = added(part.pairs for part in parts)
    if shared is not None:
        return _Matched.of(total, shared), mean
    # Each image has labels of its own, so a label counts under the class that it was matched to.
    columns = {true: number for number, true in enumerate(Confusion.of(total).classes, 1)}
    total = Counter()
    for part in parts:
        column = {label: columns[true] for true, label in part.matching.items()}
        for (true, label), count in part.pairs.items():
            total[true, column.get(label, UNMATCHED)] += count
    pooled = _Matched.of(total, columns)
    scores = pooled.scores._replace(f_measure=mean.f_measure, ari=mean.ari)
    return replace(pooled, scores=scores), mean


def _count(store: Store, truth: Truth) -> tuple[dict[str, Pairs], dict[str, str]]:
    """The pairs of each input that has a truth, and the cause for each that failed."""

    def attempt(name: str) -> Pairs | str | None:
        try:
            pairs = truth(name)
        except InputError as error:
            return str(error)
        if pairs and not store.is_current(name):
            return "its labels are from an earlier model, whose numbers meant other classes"
        return pairs

    with ThreadPoolExecutor(_THREADS) as pool:
        found = dict(zip(store.names, pool.map(attempt, store.names), strict=True))
    failures = {name: cause for name, cause in found.items() if isinstance(cause, str)}
    counts = {name: pairs for name, pairs in found.items() if isinstance(pairs, Counter)}
    if not counts and failures:
        listed = "".join(f"\n  {name}: {cause}" for name, cause in list(failures.items())[:10])
        raise InputError(f"No input could be scored:{listed}")
    if not counts:
        raise InputError(
            f"No input has a truth. Give each truth the name of its input, such as {store.names[0]}; "
            "the extension may differ, and _mask or _labels may be added."
        )
    return counts, failures


def _is_zero_a_class(counts: dict[str, Pairs], known: KnownLabels, notes: list[str]) -> bool:
    if known.trained and "0" in known.labels:
        return True
    classes = {true for pairs in counts.values() for true, _ in pairs}
    # Scored on the other class alone, a model that gave everything one label would be perfect.
    if is_binary := len(classes) == 2 and "0" in classes and not known.trained:
        notes.append("The truth has only 0 and one other value, so 0 was taken as a class.")
    return is_binary


def _scored(counts: dict[str, Pairs], blank: str, notes: list[str], unit: str) -> dict[str, Pairs]:
    """Without what the truth leaves unlabelled, and without what holds no data."""
    kept = {
        name: Counter({pair: n for pair, n in pairs.items() if pair[0] != blank and pair[1]})
        for name, pairs in counts.items()
    }
    every = added(counts.values())
    if left := sum(n for (true, label), n in every.items() if true == blank and label):
        notes.append(
            f"{counted(left, unit)} with {blank} in the truth: left out as unlabelled. "
            "If that is a class, give --unlabelled none."
        )
    if left := sum(n for (true, label), n in every.items() if true != blank and not label):
        notes.append(f"{counted(left, unit)} with a truth but with no data: left out.")
    if not any(kept.values()):
        raise InputError(" ".join([f"The truth marks no {unit} that has a label.", *notes]))
    return {name: pairs for name, pairs in kept.items() if pairs}
