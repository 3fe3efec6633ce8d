"""Fitting and labelling point sets."""
