"""Whether a pass runs on a GPU, and the way back to the CPU when one fails.

`device` is "auto", "cpu" or "cuda". The blocks in this process's memory remain the data, and a GPU
holds a copy, so that the CPU can take over at any pass. PyTorch is imported only to use a GPU.
"""

import logging
import os
import shutil
import subprocess
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import takewhile
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import EbemError
from ebem_dist.extras import require
from ebem_dist.mixture import kernels
from ebem_dist.mixture.block import Block, Query

if TYPE_CHECKING:
    from ebem_dist.mixture.gpu.backend import Backend, Resident

Result = TypeVar("Result")

WORTHWHILE = 1e10
"""The rows × K × d² of a pass from which a fit, which makes many, repays starting a GPU."""
CPU_WORKER = "EBEM_CPU_WORKER"
"""If this is set in the environment, "auto" means the CPU. A network can still use the GPU."""
_PLAIN_FROM = 64
"""The columns from which PyTorch beats a CPU without the fused kernels, which are float32."""
_DRIVER_SECONDS = 60
"""How long to wait for nvidia-smi, which hangs with a faulty driver."""

_log = logging.getLogger("ebem")
_turn = threading.Lock()
_copies: dict[int, "Resident | None"] = {}
"""By the id of the first block's tiles. None for blocks that the GPU has failed on."""


def visible_gpus() -> list[str]:
    """The GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    if not shutil.which("nvidia-smi"):
        return []
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = (name.strip() for name in listed.split(","))
        return list(takewhile(lambda name: name and not name.startswith("-"), names))
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        answer = subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=_DRIVER_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return []
    return answer.stdout.split()


def offload(
    device: str,
    rows: int,
    blocks: list[Block],
    index: int,
    function: Callable[..., Result],
    query: Query,
    *arguments: Any,
) -> tuple[list[Result], list[Block]]:
    """Give a GPU its part of `block.expect` or `block.inspect` over some blocks of `rows` in all.

    Returns its result, if any, and the blocks that are left for the CPU. The GPU keeps its copy
    for as long as the blocks live. `index` tells these blocks from others, for random draws.
    """
    if not (blocks and _wanted(device, rows, query.whiteners, query.diagonal)):
        return [], blocks
    key = id(blocks[0].tiles)
    with _guarded(device):
        if key not in _copies:
            weakref.finalize(blocks[0].tiles, _copies.pop, key, None)
        elif _copies[key] is None and device == "auto":
            return [], blocks
        copy, _copies[key] = _copies.get(key), None  # It is put back if the pass succeeds.
        copy = copy or _backend().hold(blocks)
        result = getattr(copy, function.__name__)(index, query, *arguments)
        _copies[key] = copy
        return [result], copy.left_over
    return [], blocks


def classifier(
    device: str, rows: int, arguments: tuple[Array, Array, Array, bool], owners: Array
) -> tuple[Callable[..., None], int]:
    """`kernels.classify` for this model, as a function of the tiles and the arrays to fill.

    With it comes how many values to give it at once: a cache's worth, or enough to occupy a GPU.
    """
    on_gpu = None
    # One pass must repay the start alone, where a fit has about a hundred.
    if _wanted(device, rows / 100, arguments[0], arguments[3]):
        with _guarded(device):
            on_gpu = _backend().classifier(*arguments[:3], owners)

    def classify(tiles: Array, *results: Array) -> None:
        nonlocal on_gpu
        if (attempt := on_gpu) is not None:
            with _guarded(device):
                attempt(tiles, *results)
                return
            on_gpu = None
        kernels.classify(tiles, *arguments, owners, *results)

    return classify, 3 << (15 if on_gpu is None else 21)


def on_host(x: Any) -> Any:
    """A PyTorch tensor or a CUDA array, such as CuPy's, in NumPy; anything else as it is."""
    if not (hasattr(type(x), "__torch_function__") or hasattr(x, "__cuda_array_interface__")):
        return x
    if not hasattr(type(x), "__torch_function__") and x.__cuda_array_interface__["data"][1]:
        return np.asarray(x)  # PyTorch refuses a read-only array, as JAX's is. It copies itself.
    torch = require("torch", "gpu", "An array on a GPU")
    tensor = torch.as_tensor(x).detach().cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _wanted(device: str, rows: float, whiteners: Array, diagonal: bool) -> bool:
    """It depends on sizes alone, never on a timing, so that a run can be repeated exactly."""
    if device != "auto":
        return device == "cuda"
    if diagonal or rows * whiteners.size < WORTHWHILE:
        return False
    return (whiteners.dtype == np.float32 or whiteners.shape[1] >= _PLAIN_FROM) and _has_gpu()


@cache
def _has_gpu() -> bool:
    return CPU_WORKER not in os.environ and bool(visible_gpus())


@cache
def _backend() -> "Backend":
    for module in ("torch", "triton"):
        require(module, "gpu", "it")
    from ebem_dist.mixture.gpu.backend import Backend

    return Backend.on_cuda()


@contextmanager
def _guarded(device: str) -> Iterator[None]:
    """Threads take turns on the GPU. Under "auto", a failure ends only the `with` statement."""
    try:
        with _turn:
            yield
    except Exception as error:  # Drivers, compilers and PyTorch share no narrower class.
        # PyTorch follows its first sentence with figures and advice for programmers.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].split(". ")[0]
        if device == "cuda":
            raise EbemError(
                f"Cannot use the GPU: {cause}. Or set device to auto or cpu."
            ) from error
        _warn_once(cause)


@cache
def _warn_once(cause: str) -> None:
    _log.warning("Going on with the CPU, as the GPU cannot be used: %s.", cause)
