"""Fitting and labelling image collections."""
