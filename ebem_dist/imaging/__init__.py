"""Pixels to features and features to label maps."""
