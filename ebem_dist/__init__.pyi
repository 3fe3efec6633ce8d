from .analysis.evaluation import evaluate
from .analysis.summary import summarise, summarise_classes
from .api import edit_classes, fit, label, segment, verify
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
    "edit_classes",
    "evaluate",
    "export",
    "fit",
    "label",
    "open_store",
    "segment",
    "summarise",
    "summarise_classes",
    "verify",
    "write_report",
]
