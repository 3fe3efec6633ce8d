"""Every setting, declared once. A field is a flag, a job-file key and a Python keyword."""

import difflib
import math
import operator
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Literal, get_args, get_origin

from ebem_dist.errors import UsageError

MODEL, LABELLING, EXECUTION = "model", "labelling", "execution"
IMAGES, POINTS = "images", "points"
Words = tuple[str, ...]


def _setting(kind: str, only: str | None = None) -> Any:
    def declare(default: Any, help: str, metavar: str | None = None, **limits: float) -> Any:
        facts = {"kind": kind, "only": only, "help": help, "metavar": metavar}
        return field(default=default, metadata=facts | limits)

    return declare


_model, _image_model, _point_model = (_setting(MODEL, only) for only in (None, IMAGES, POINTS))
_labels, _image_labels, _point_labels = (_setting(LABELLING, o) for o in (None, IMAGES, POINTS))
_execution, _text = _setting(EXECUTION), _setting(EXECUTION, POINTS)


@dataclass(frozen=True)
class Settings:
    k: int | None = _model(
        None, "Exactly N components; by default EBEM chooses.", "N", ge=1, le=1024
    )
    model: str | None = _model(None, "Apply the model in this store, and fit nothing.", "STORE")
    seed: int = _model(0, "Seeds every random choice.", "N", ge=0)
    per_image: bool = _image_model(False, "Fit one model for each image.")
    regions: bool = _image_model(False, "Cut each photograph into regions.")
    train_masks: str | None = _image_model(
        None, "Learn classes from these masks or scribbles.", "DIR"
    )
    class_names: Words = _image_model(
        (), "Name a mask's value, as in pore=1 or leaf=#00ff00.", "NAME=VALUE"
    )
    unlabelled: str | None = _image_model(
        None, "The mask value that is no class, or 'none'.", "VALUE"
    )
    features: Literal["raw", "rgb", "lab", "chromaticity", "he"] = _image_model(
        "raw", "What the model sees of a pixel; raw and rgb are the values as stored."
    )
    channels: Words = _image_model((), "Use only these channels, by name or number from 1.", "A,B")
    stack: Literal["bands", "slices"] | None = _image_model(
        None, "Files are the bands of a scene, or the slices of a volume."
    )
    nodata: float | None = _image_model(None, "Pixels with this value hold no data.", "VALUE")
    masks: str | None = _image_model(
        None, "Use only pixels where the image's mask is not 0.", "DIR"
    )
    columns: Words = _point_model((), "Fit these columns; by default the numeric ones.", "A,B")
    weight_column: str | None = _point_model(None, "The column of row weights.", "NAME")
    max_components: int | None = _model(
        None, "The cap on K: 16 for images, 256 for points.", "N", ge=1, le=1024
    )
    covariance_type: Literal["auto", "full", "tied", "diag", "spherical"] = _model(
        "auto", "The covariances' form; auto is full unless points are too few for it."
    )
    stop: Literal["mdl", "mmdl", "mml", "gap", "ratio"] | None = _model(
        None, "When growth ends: gap for images, mdl for points."
    )
    threshold: float | None = _model(None, "Of the gap (0.2 nats) or ratio (0.1) rule.", "X", gt=0)
    penalty: float = _model(0.5, "The length criteria's factor; more gives a smaller K.", "X", ge=0)
    min_gain: float = _model(0.005, "Nats per point that a split must gain.", "X", ge=0)
    entropy: Literal["knn", "mst", "kmst", "parzen", "parzen-rule"] = _model(
        "knn", "The entropy estimator."
    )
    split: Literal["likelihood", "principal", "spectral"] = _model(
        "likelihood", "How a component is split."
    )
    growth: Literal["split", "sequential"] = _model("split", "How components are added.")
    R: float = _model(
        5.0, "Sequential growth: the density ratio of badly explained points.", "X", gt=1
    )
    m0: int = _model(10, "Sequential growth: the fewest such points for a component.", "N", ge=1)
    noise: bool | None = _model(None, "A uniform component; by default where it pays, for points.")
    select_features: bool = _model(False, "Leave out features that add nothing to the clustering.")
    resolution: float | None = _model(
        None, "Ignore detail under this σ, in the data's units.", "X", ge=0
    )

    group: Words = _labels((), "Label classes of components, not components.", "auto|N|NAME=1,3")
    smooth: bool = _image_labels(False, "Regularise labels in space, minding edges.")
    strength: float = _image_labels(1.0, "Of --smooth.", "X", gt=0, le=100)
    min_region: int = _image_labels(
        0, "Absorb regions of under N pixels, up to 256 long (16 in volumes).", "N", ge=0
    )
    coarseness: float = _image_labels(1.0, "Of --regions; more gives fewer regions.", "X", gt=0)
    confidence: bool = _image_labels(False, "Also store each pixel's posterior, 0 to 255.")
    unexplained: bool = _image_labels(False, "Also store which pixels the model explains badly.")
    with_pixels: bool = _image_labels(
        False, "Store the pixels too, so that viewers show an overlay."
    )
    layout: Literal["ome", "packed"] = _image_labels(
        "ome", "Packed suits millions of small images."
    )
    probabilities: bool = _point_labels(False, "Also store each row's class probabilities.")
    log_density: bool = _point_labels(False, "Also store each row's log-density, an outlier score.")
    id_column: str | None = _point_labels(None, "Carry this column through to the results.", "NAME")

    include: Words = _execution((), "Take only inputs that match.", "PATTERN")
    exclude: Words = _execution((), "Pass over inputs that match.", "PATTERN")
    separator: str | None = _text(None, "Of text files: a character, tab or space.", "CHAR")
    decimal: str | None = _text(None, "Of text files: . or ,", "CHAR")
    header: bool | None = _text(None, "Whether a text file's first row names its columns.")
    skip_rows: int | None = _text(None, "Lines above the table in text files.", "N", ge=0)
    encoding: str | None = _text(None, "Of text files; by default UTF-8.", "NAME")
    refit: bool = _execution(False, "Fit a new model in place of the store's.")
    prune: bool = _execution(False, "Delete the results of inputs that are gone.")
    allow_missing: bool = _execution(False, "Accept that many inputs are gone at once.")
    min_age: float = _execution(
        0.0, "Leave files changed this recently for the next run.", "SECONDS", ge=0
    )
    workers: int | None = _execution(
        None, "Tasks at once; by default one for each core.", "N", ge=1
    )
    processes: bool | None = _execution(None, "Workers as processes; by default for large jobs.")
    memory: str | None = _execution(None, "For all local processes together, as in 2GB.", "SIZE")
    cluster: str | None = _execution(None, "Start the cluster that this file describes.", "CONFIG")
    scheduler: str | None = _execution(None, "Join a running Dask scheduler.", "ADDRESS")
    worker_timeout: float = _execution(
        600.0, "Fail after this long with no worker.", "SECONDS", gt=0
    )
    dashboard: str = _execution("127.0.0.1:0", "Where the dashboard listens.", "HOST:PORT")
    performance_report: str | None = _execution(None, "Write Dask's report here.", "FILE.html")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Settings":
        """Check values from a user."""
        refuse_unknown(given, FIELDS)
        typed = {name: _typed(name, value) for name, value in given.items() if value is not None}
        for name, value in typed.items():
            check_value(name, value, flag(name))
        return cls(**typed)

    def check(self, kind: str) -> None:
        """Refuse settings that clash, or are not for this kind of input."""
        _check_together(self.chosen(), kind)

    def chosen(self, kind: str | None = None) -> dict[str, Any]:
        """The settings, of one kind or all, that differ from their defaults, as JSON has them."""
        values = ((item, getattr(self, item.name)) for item in FIELDS.values())
        return {
            item.name: list(value) if isinstance(value, tuple) else value
            for item, value in values
            if value != item.default and kind in (None, item.metadata["kind"])
        }


FIELDS = {item.name: item for item in fields(Settings)}
NAMED_GROUP = re.compile(r"([^=/]+)=(\d+(?:,\d+)*)")
_LISTS = ("channels", "columns")
READING = ("stack", "nodata", "masks", "columns", "weight_column")
"""The model settings that say how inputs are read, and so make sense beside a given model."""


def flag(name: str) -> str:
    return f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"


def choices(name: str) -> Words:
    kinds = (FIELDS[name].type, *get_args(FIELDS[name].type))
    return next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), ())


def refuse_unknown(given: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for name in given:
        if name not in known:
            near = difflib.get_close_matches(name.replace("n_components", "k").lower(), known, 1)
            remedy = f"Did you mean {near[0]!r}?" if near else "See docs/settings.md for all."
            raise UsageError(f"There is no setting {name!r}. {remedy}")


def _kind(name: str) -> Any:
    declared = FIELDS[name].type
    return next(
        (kind for kind in (bool, int, float) if kind in (declared, *get_args(declared))), str
    )


def _typed(name: str, value: Any) -> Any:
    """The value in its declared type, from any of the forms in which users give it."""
    if FIELDS[name].type != Words:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if choices(name) and isinstance(value, str):
            return value.lower()
        kind = _kind(name)
        if kind is not bool and isinstance(value, str | Integral) and not isinstance(value, bool):
            with suppress(ValueError):
                return kind(value)
        return value
    if isinstance(value, Mapping):
        lists = ((k, v if isinstance(v, list | tuple) else [v]) for k, v in value.items())
        return tuple(f"{key}={','.join(map(str, items))}" for key, items in lists)
    items = tuple(map(str, value if isinstance(value, list | tuple) else [value]))
    return (
        tuple(part.strip() for item in items for part in item.split(","))
        if name in _LISTS
        else items
    )


_BOUNDS = {
    "ge": (operator.ge, "at least"),
    "gt": (operator.gt, "over"),
    "le": (operator.le, "at most"),
}
_NOUNS = {int: (Integral, "a whole number"), float: (Real, "a number"), str: (str, "text")}


def check_value(name: str, value: Any, shown: str) -> None:
    """Hold a value to a setting's type, choices and bounds. `shown` is the user's word for it."""
    kind, facts = _kind(name), FIELDS[name].metadata
    if FIELDS[name].type == Words:
        return
    if choices(name):
        fits, wanted = value in choices(name), f"one of {', '.join(choices(name))}"
    elif kind is bool:
        fits, wanted = value in (True, False), "true or false"
    else:
        bounds = [(*_BOUNDS[key], facts[key]) for key in _BOUNDS if key in facts]
        fits = isinstance(value, _NOUNS[kind][0]) and not isinstance(value, bool)
        fits = fits and (kind is str or math.isfinite(value))
        fits = fits and all(holds(value, limit) for holds, _, limit in bounds)
        wanted = ", ".join([_NOUNS[kind][1], *(f"{words} {limit}" for _, words, limit in bounds)])
    if not fits:
        raise UsageError(f"{shown} is {value!r}. Give {wanted}.")


def _check_together(chosen: dict[str, Any], kind: str) -> None:
    fitting = [n for n, f in FIELDS.items() if f.metadata["kind"] == MODEL and n not in READING]
    clashes = {
        "model": [*fitting],
        "regions": [*fitting, "group", "smooth", "min_region", "confidence", "unexplained"],
        "per_image": ["train_masks", "unexplained"],
        "train_masks": ["group", "noise", "select_features"],
        "cluster": ["scheduler"],
        "with_pixels": ["layout"],
    }
    for name in chosen:
        if (only := FIELDS[name].metadata["only"]) not in (None, kind):
            raise UsageError(f"{flag(name)} is for {only}, and these are {kind}. Leave it out.")
        for other in clashes.get(name, ()):
            if other in chosen and other not in (name, "seed"):
                raise UsageError(f"{flag(name)} and {flag(other)} exclude each other. Drop one.")
    if "strength" in chosen and "smooth" not in chosen:
        raise UsageError("--strength has no effect without --smooth. Add that, or drop this.")
