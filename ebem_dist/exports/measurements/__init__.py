"""Exports of what was measured: summaries of classes, and objects as a table, outlines or image."""
