"""Copies of point files, in their own formats, with the labels added."""
