"""Entropy estimators and the Gaussianity gap."""

from ebem_dist.entropy.gap import ESTIMATORS, entropy, gaussianity_gap

__all__ = ["ESTIMATORS", "entropy", "gaussianity_gap"]
