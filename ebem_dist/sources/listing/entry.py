"""An input as the listing found it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Entry:
    """One image or table. Tasks carry these, never the contents."""

    name: str
    """Path below its input root, with forward slashes and its extension."""
    paths: tuple[str, ...]
    """Absolute paths or fsspec URLs: one, or one for each band or slice."""
    size: int
    """Bytes in all."""
    modified: float
    """The latest modification, in seconds since the epoch."""
    fingerprint: str
    """Changes whenever the contents may have."""
