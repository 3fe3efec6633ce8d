"""Figures, previews and notebook displays."""
