"""Array type names."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Window: TypeAlias = tuple[slice, ...]
"""One slice, with explicit start and stop, for each spatial axis."""
