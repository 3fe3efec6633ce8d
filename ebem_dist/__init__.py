"""Gaussian mixtures that find their own number of components, on Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ebem_dist.api import fit, label, segment
    from ebem_dist.errors import EbemError
    from ebem_dist.estimator import EBEM, EBEMClassifier
    from ebem_dist.exports.run import export
    from ebem_dist.report.page import write_report
    from ebem_dist.result import Store, open_store

__all__ = [
    "EBEM",
    "EBEMClassifier",
    "EbemError",
    "Store",
    "export",
    "fit",
    "label",
    "open_store",
    "segment",
    "write_report",
]

# Imported on first use, so that the command line starts at once.
_HOMES = {
    "api": ("fit", "label", "segment"),
    "errors": ("EbemError",),
    "estimator": ("EBEM", "EBEMClassifier"),
    "exports.run": ("export",),
    "report.page": ("write_report",),
    "result": ("Store", "open_store"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
