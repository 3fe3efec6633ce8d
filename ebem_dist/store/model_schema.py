"""A fitted model as the store holds it.

The whole record is one MessagePack document, which follows the fields of `FittedModel`. The
mixture is repeated beside it as plain arrays, for those who read the store with Zarr alone.
"""

import base64
import math
from dataclasses import asdict, replace
from typing import Any

import msgspec
import numpy as np

from ebem_dist.growth.result import Step
from ebem_dist.model.record import FittedModel
from ebem_dist.store.bundles import Bundle

_WIDEST = 256
"""Features beyond which the covariances are too large to be stored a second time."""
_FACTS = ("reason", "covariance_type", "log_likelihood", "iterations", "converged", "passes")


class _Document(msgspec.Struct):
    model: msgspec.Raw
    buffers: list[bytes]
    """The arrays' bytes. A mixture often serves the fit, its tree and its legend, and is kept once."""


def encode(model: FittedModel) -> bytes:
    buffers: dict[bytes, int] = {}

    def from_numpy(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"A model cannot hold a {type(value).__name__}.")
        index = buffers.setdefault(value.tobytes(), len(buffers))
        return {"dtype": value.dtype.str, "shape": value.shape, "buffer": index}

    fields = msgspec.msgpack.encode(model, enc_hook=from_numpy)
    return msgspec.msgpack.encode(_Document(msgspec.Raw(fields), list(buffers)))


def decode(data: bytes) -> FittedModel:
    document = msgspec.msgpack.decode(data, type=_Document)
    buffers = list(map(bytearray, document.buffers))

    def to_numpy(_: type, value: dict[str, Any]) -> Any:
        return np.frombuffer(buffers[value["buffer"]], value["dtype"]).reshape(value["shape"])

    return msgspec.msgpack.decode(document.model, type=FittedModel, dec_hook=to_numpy)


def to_bundle(model: FittedModel) -> Bundle:
    attributes, arrays = _in_the_open(model)
    return Bundle(attributes, arrays | {"record": np.frombuffer(encode(model), np.uint8)})


def to_json(model: FittedModel) -> dict[str, Any]:
    """For a single image's model, which keeps no earlier mixtures."""
    history = [step._replace(mixture=None) for step in model.fit.history]
    model = replace(model, fit=replace(model.fit, history=history))
    attributes, arrays = _in_the_open(model)
    lists = {name: values.tolist() for name, values in arrays.items()}
    return attributes | {"arrays": lists, "record": base64.b64encode(encode(model)).decode()}


def from_json(data: dict[str, Any]) -> FittedModel:
    return decode(base64.b64decode(data["record"]))


def _in_the_open(model: FittedModel) -> Bundle:
    mixture = model.mixture
    attributes = {name: getattr(model.fit, name) for name in _FACTS} | {
        "digest": model.digest,
        "feature_names": list(model.names),
        "noise": [mixture.noise, mixture.noise_log_density],
        "classes": model.classes and asdict(model.classes),
        "notes": list(model.fit.notes),
        "history": [step_facts(step) for step in model.fit.history],
    }
    arrays = {name: getattr(mixture, name) for name in ("weights", "means", "covariances")}
    if mixture.dimension > _WIDEST:
        del arrays["covariances"]
    return Bundle(
        attributes, arrays | {"numbers": model.numbers, "columns": model.predictor.columns}
    )


def step_facts(step: Step) -> dict[str, Any]:
    """A step as JSON. "noise" is None where its mixture was not kept."""
    gaps = [None if math.isnan(gap) else round(gap, 5) for gap in step.gaps.tolist()]
    return {
        "move": step.move,
        "k": len(gaps),
        "log_likelihood": step.log_likelihood,
        "gaussianity": None if math.isnan(step.gaussianity) else step.gaussianity,
        "gaps": gaps,
        "noise": step.mixture and [step.mixture.noise, step.mixture.noise_log_density],
    }
