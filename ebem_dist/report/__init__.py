"""Summaries and pages about a stored result."""
