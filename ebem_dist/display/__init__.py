"""Figures and notebook displays of a fitted model."""
