"""The scikit-learn estimators."""

from ebem_dist.estimator.classifier import EBEMClassifier
from ebem_dist.estimator.mixture import EBEM

__all__ = ["EBEM", "EBEMClassifier"]
