"""Entropy estimators and the Gaussianity gap."""
