"""Delimited text, read by Arrow once the layout of the file has been worked out."""
