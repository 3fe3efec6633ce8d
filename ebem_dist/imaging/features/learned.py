"""`learned`: the patch embeddings of a pretrained vision network, from Hugging Face or a folder."""

import hashlib
import inspect
import itertools
import threading
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.errors import EbemError, UsageError
from ebem_dist.extras import require
from ebem_dist.imaging.features.extractor import Extractor
from ebem_dist.imaging.features.reduction import moments, principal_axes, valid_cells
from ebem_dist.imaging.grids import blur

DEFAULT_MODEL = "facebook/dinov2-small"
_CACHED_TILES = 48
"""Embeddings that a worker keeps, so that labelling reuses those of the fit: 6 MB each."""
_LOADING = threading.Lock()


class Learned(Extractor, frozen=True):
    """The network sees tiles at fixed places in the image, so windows cannot change what it sees."""

    stride: int = 8
    model: str = DEFAULT_MODEL
    digest: str = ""
    """Of the weights. Other weights under the same name would give the classes another meaning."""
    tile: int = 512
    overlap: int = 128
    """Pixels over which one tile's embeddings fade into the next one's."""

    MEMORY: ClassVar[tuple[float, float]] = (1500e6, 2500e6)
    SAMPLE: ClassVar[int] = 1 << 16
    SHRINKAGE: ClassVar[float] = 1.0
    DISTINCT: ClassVar[float] = 33.0

    @classmethod
    def named(cls, argument: str) -> Self:
        name = argument or DEFAULT_MODEL
        name = str(folder.resolve()) if (folder := Path(name).expanduser()).is_dir() else name
        return cls(model=name, digest=_network(name).digest)

    def block(self, ndim: int) -> int:
        return self.tile if ndim == 2 else 128

    def smoothing(self, ndim: int) -> tuple[float, ...]:
        return (3.0, 1.5, 0.5) if ndim == 2 else (1.0,)

    def axes(self, grids: Sequence[Array]) -> Array:
        """The principal axes, apart from those that only tell where in its tile a cell lies.

        They show in the embeddings of plain noise. Left in, they split a class into left and right.
        """
        noise = np.random.default_rng(0).random((32 * self.stride, 32 * self.stride, 3), np.float32)
        slow = blur(_network(self.model).embed(noise, self.stride).astype(np.float32), 2.0)
        places = principal_axes(valid_cells([slow]), min(16, slow.shape[-1] // 16))
        others = np.eye(len(places)) - places @ places.T
        covariance = others @ moments(valid_cells(grids))[1] @ others
        count = min(48, len(places) - places.shape[1])
        return np.asarray(others @ np.linalg.eigh(covariance)[1][:, ::-1][:, :count])

    def widen(self, window: Window, shape: Sequence[int]) -> Window:
        def tiles(side: slice, size: int) -> slice:
            starts = [at for at in self._starts(size) if side.start - self.tile < at < side.stop]
            return slice(starts[0], min(starts[-1] + self.tile, size))

        depth = self.whole_cells(window[:-2], shape[:-2])
        return (*depth, *map(tiles, window[-2:], shape[-2:]))

    def _starts(self, size: int) -> range:
        return range(0, max(size - self.overlap, 1), self.tile - self.overlap)

    def extract(self, values: Array) -> Array:
        stride = self.stride
        if values.ndim > 3:  # The network sees the mean of the slices in each layer of cells.
            layers = (values[z : z + stride] for z in range(0, len(values), stride))
            return np.stack([self.extract(_mean(layer, 0)) for layer in layers])
        network = _network(self.model)
        if network.digest != self.digest:
            raise EbemError(
                f"The weights of {self.model} are not those that this model was fitted with. "
                "Restore them, or fit again with --refit."
            )
        rgb = values if values.shape[-1] == 3 else _mean(values, 2)[..., None].repeat(3, axis=2)
        rgb = np.pad(rgb, [(0, -size % stride) for size in rgb.shape[:2]] + [(0, 0)], mode="edge")
        sums, weights = None, np.zeros((len(rgb) // stride, rgb.shape[1] // stride, 1), np.float32)
        for y, x in itertools.product(*map(self._starts, values.shape[:2])):
            part = network.embed(rgb[y : y + self.tile, x : x + self.tile], stride)
            down, across = (self._fade(size) for size in part.shape[:2])
            weight = np.outer(down, across)[..., None]
            cells = np.s_[y // stride :, x // stride :]
            if sums is None:
                sums = np.zeros((*weights.shape[:2], part.shape[2]), np.float32)
            sums[cells][: len(down), : len(across)] += weight * part
            weights[cells][: len(down), : len(across)] += weight
        return np.asarray(sums / weights)

    def _fade(self, cells: int) -> Array:
        """Weights that rise from a tile's edges across the overlap."""
        inward = np.minimum(np.arange(cells), self.tile // self.stride - 1 - np.arange(cells))
        return np.minimum(inward + 0.5, self.overlap // self.stride).astype(np.float32)


def _mean(values: Array, axis: int) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis) / (~np.isnan(values)).sum(axis), np.float32)


def _network(name: str) -> "_Network":
    with _LOADING:
        return _loaded(name)


@cache
def _loaded(name: str) -> "_Network":
    return _Network(name)


class _Network:
    """A network on the best device, which the threads of one worker share."""

    def __init__(self, name: str) -> None:
        self._torch = torch = require("torch", "learned", "--features learned")
        transformers = require("transformers", "learned", "--features learned")
        transformers.logging.disable_progress_bar()
        try:
            # Neither a repository's Python nor a pickle, which could hold code, is ever loaded.
            network = transformers.AutoModel.from_pretrained(
                name, trust_remote_code=False, use_safetensors=True
            )
            inputs = transformers.ImageProcessingMixin.get_image_processor_dict(name)[0]
        except (OSError, ValueError) as error:
            raise UsageError(
                f"Cannot load the network {name}: {str(error).splitlines()[0]}\nGive the name of "
                "a vision model on Hugging Face, or a folder that holds one, with safetensors "
                "weights, a preprocessor_config.json and no code of its own."
            ) from None
        network = getattr(network, "vision_model", network).eval()
        arguments = inspect.signature(network.forward).parameters
        if "pixel_values" not in arguments:
            raise UsageError(f"The network {name} does not take images. Name a vision model.")
        self._options = {"output_hidden_states": True}
        if "interpolate_pos_encoding" in arguments:
            self._options["interpolate_pos_encoding"] = True
        self._mean, self._deviation = (
            np.float32(inputs.get(key, 0.5)) for key in ("image_mean", "image_std")
        )
        self._patch = getattr(network.config, "patch_size", 16)
        self.digest = _digest(network)
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        halves = self._device == "cuda" or torch.cpu.get_capabilities().get("avx512_bf16")
        self._dtype = torch.bfloat16 if halves else torch.float32
        self._network = network.to(self._device, self._dtype)
        self._cache: OrderedDict[bytes, Array] = OrderedDict()
        self._cache_lock, self._turn = threading.Lock(), threading.Lock()

    def embed(self, rgb: Array, stride: int) -> Array:
        """(rows, columns, d) float16 embeddings of a tile, one for each cell."""
        key = hashlib.sha256(repr((rgb.shape, stride)).encode() + rgb.tobytes()).digest()
        if (found := self._cache.get(key)) is None:
            # Where PyTorch spreads one tile over the cores, the worker's threads take turns.
            with self._turn if self._torch.get_num_threads() > 1 else nullcontext():
                found = self._run(rgb, len(rgb) // stride, rgb.shape[1] // stride)
            with self._cache_lock:
                self._cache[key] = found
                if len(self._cache) > _CACHED_TILES:
                    self._cache.popitem(last=False)
        return found

    def _run(self, rgb: Array, rows: int, columns: int) -> Array:
        torch, functional = self._torch, self._torch.nn.functional
        standard = np.nan_to_num((rgb.clip(0, 1) - self._mean) / self._deviation)
        pixels = torch.from_numpy(standard).permute(2, 0, 1)[None].to(self._device)
        with torch.inference_mode():
            size = (rows * self._patch, columns * self._patch)
            pixels = functional.interpolate(pixels, size, mode="bicubic").to(self._dtype)
            output = self._network(pixel_values=pixels, **self._options)

            def cells(state: Any) -> Any:
                if state.ndim == 4:  # A convolutional network's map, at its own resolution.
                    grid = functional.interpolate(state.float(), (rows, columns), mode="bilinear")
                    return grid[0].permute(1, 2, 0)
                return state[0, -rows * columns :].float().reshape(rows, columns, -1)

            # The last layer knows what things are, and the middle one where their borders lie.
            states = output.last_hidden_state, output.hidden_states[len(output.hidden_states) // 2]
            units = [functional.normalize(cells(state), dim=-1) for state in states]
            return np.asarray(torch.cat(units, -1).half().cpu().numpy())


def _digest(network: Any) -> str:
    """Of the weights that are used. A pooling head may be drawn at random on each load."""
    digest = hashlib.sha256()
    for key, weights in network.state_dict().items():
        if not key.startswith("pooler."):
            digest.update(weights.float().contiguous().numpy().data)
    return digest.hexdigest()[:16]
