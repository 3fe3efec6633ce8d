"""Gaussian mixtures: parameters, sufficient statistics, compiled kernels and EM."""
