from .api import fit, label, segment
from .errors import EbemError
from .estimator import EBEM, EBEMClassifier
from .exports.run import export
from .report.page import write_report
from .result import Store, open_store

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
