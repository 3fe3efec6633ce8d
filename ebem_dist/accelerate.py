"""The one place where numba's options are decided, and where compiled kernels are kept."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from ebem_dist import fs

Function = TypeVar("Function", bound=Callable[..., Any])

# Serial and without the GIL, so that threads and Dask supply the parallelism. Of fastmath, only
# the flags that keep NaN, infinity and the order of operations.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "nsz"}}


class _CacheFiles:
    """A file for each compiled signature, which says what it holds.

    numba's own cache shares an index among signatures, so two writers can leave one with the
    other's code; and a full disk ends the program. Here either only means compiling again.
    """

    def __init__(self, stem: Path, stamp: object) -> None:
        self._stem, self._stamp = stem, (stamp, numba.__version__)

    def load(self, key: Any) -> Any:
        with suppress(OSError, ValueError):
            digest, data = self._path(key).read_bytes().split(b"\n", 1)
            if digest == self._digest(key, data):
                return pickle.loads(data)
        return None

    def save(self, key: Any, compiled: Any) -> None:
        data = dumps(compiled)
        fs.write(str(self._path(key)), self._digest(key, data) + b"\n" + data)

    def _path(self, key: Any) -> Path:
        signature_and_processor = hashlib.sha256(repr(key[:2]).encode()).hexdigest()[:16]
        return Path(f"{self._stem}.{signature_and_processor}.nbc")

    def _digest(self, key: Any, data: bytes) -> bytes:
        return hashlib.sha256(repr((key, self._stamp)).encode() + data).hexdigest().encode()


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stem = Path(self._cache_path, self._impl.filename_base)
        self._cache_file = _CacheFiles(stem, self._impl.locator.get_source_stamp())

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Compiled code needs only numba's runtime. Its compiler would take 0.2 s more to import."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the result on disk where some cache folder is writable."""
    compiled = numba.njit(no_cfunc_wrapper=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # No folder is writable.
        compiled._cache = _Cache(function)
    return cast(Function, compiled)


def inner(function: Function) -> Function:
    """Compile a function that only kernels call."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(forceinline=True, **wrappers, **_OPTIONS)(function))
