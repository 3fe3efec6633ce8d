"""Libraries that only some files and settings need."""

from importlib import import_module
from typing import Any

from ebem_dist.errors import InputError


def require(module: str, extra: str, purpose: str) -> Any:
    """Import a module, or say how to install it. `purpose` is as in "reading NIfTI"."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f'{purpose} needs {module}; in your clone of ebem-dist, run pip install ".[{extra}]"'
        ) from None
