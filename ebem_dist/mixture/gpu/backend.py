"""Blocks on a PyTorch device, the passes over them, and the check that a device is right."""

import logging
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from ebem_dist.arrays import Array
from ebem_dist.mixture import block
from ebem_dist.mixture.block import WORST, Block, Frame, Inspection, Query
from ebem_dist.mixture.family import Statistics
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.gpu import plain
from ebem_dist.mixture.gpu.plain import Sweep, Terms
from ebem_dist.mixture.missing import PartialRows
from ebem_dist.simd import LANES

TOLERANCE = 1e-4
_PADDED = 4096
"""Points of no weight fill a copy to a multiple of this, so that no kernel meets a ragged end."""


class Backend:
    def __init__(self, device: str, name: str, fused: ModuleType | None = None) -> None:
        """`fused` is the module of Triton kernels, if the device can run them."""
        self.device, self.name, self._fused = torch.device(device), name, fused
        self._faults: dict[tuple[int, np.dtype], Exception | None] = {}

    @classmethod
    def on_cuda(cls) -> "Backend":
        from ebem_dist.mixture.gpu import fused

        if not torch.cuda.is_available():
            raise RuntimeError(
                f"PyTorch {torch.__version__} finds none; check nvidia-smi, and that this PyTorch "
                "is a build for CUDA"
            )
        # By number, since each thread has a current device of its own.
        return cls(f"cuda:{torch.cuda.current_device()}", torch.cuda.get_device_name(), fused)

    def hold(self, blocks: Sequence[Block]) -> "Resident":
        self._trust(blocks[0].tiles.shape[1], blocks[0].tiles.dtype)
        return Resident(self, blocks)

    def classifier(
        self, whiteners: Array, shifts: Array, offsets: Array, owners: Array
    ) -> Callable[..., None]:
        """`kernels.classify` for this model, as a function of the tiles and the arrays to fill."""
        self._trust(shifts.shape[1], shifts.dtype)
        means = -np.linalg.solve(whiteners, shifts[:, :, None])[:, :, 0]
        terms = Terms(*map(self.tensor, (means, whiteners, offsets, np.empty(0))))
        members = self.tensor(
            np.eye(owners.max() + 1)[owners] if len(owners) else np.eye(len(means))
        )

        def classify(tiles: Array, *results: Array) -> None:
            parts = self.planes(tiles)[:, : len(results[0])].split(plain.step(terms), 1)
            found = zip(*(plain.classify(part, terms, members) for part in parts), strict=True)
            for result, values in zip(results, found, strict=True):
                if len(result):
                    result[:] = torch.cat(values).cpu().numpy()

        return classify

    def tensor(self, array: Array) -> Tensor:
        # PyTorch warns of an array that is read-only, as one from another worker can be.
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self.device)

    def planes(self, tiles: Array) -> Tensor:
        """(tiles, d, LANES) as (d, n) on the device."""
        return self.tensor(tiles).transpose(0, 1).flatten(1)

    def kernels(self, d: int, dtype: np.dtype) -> ModuleType:
        fused = self._fused
        return fused if fused and dtype == np.float32 and d <= fused.WIDEST else plain

    def _trust(self, d: int, dtype: np.dtype) -> None:
        """Kernels are compiled for each width and precision, so each is checked once."""
        if (d, dtype) not in self._faults:
            try:
                self._check(d, dtype)
            except torch.OutOfMemoryError:
                raise  # There may be room next time.
            except Exception as error:
                self._faults[d, dtype] = error
            else:
                if None not in self._faults.values():
                    logging.getLogger("ebem").info("Using the GPU (%s)", self.name)
                self._faults[d, dtype] = None
        if fault := self._faults[d, dtype]:
            raise fault.with_traceback(None)

    def _check(self, d: int, dtype: np.dtype) -> None:
        """Compare a pass with the CPU's, on a sample for which rounding cannot be to blame."""
        rng, count, n = np.random.default_rng(0), 3, _PADDED + 1000
        roots = np.eye(d) + rng.normal(size=(count, d, d)) / (4 * d)
        means = rng.normal(size=(count, d)) / np.sqrt(d)
        mixture = Mixture(np.array([0.2, 0.3, 0.5]), means, roots @ roots.transpose(0, 2, 1))
        whiteners, shifts, offsets, *_ = mixture.with_noise(0.1, -1.42 * d).factors
        query = Query._make(
            [*(a.astype(dtype) for a in (means, whiteners, shifts, offsets)), False]
        )
        sample = block.pack(rng.normal(size=(n, d)), rng.uniform(0, 2, n), Frame.identity(d), dtype)
        copy, arguments = Resident(self, [sample]), (0, query, np.full(count, 0.1), 0)
        right = block.inspect(sample, *arguments)
        # Each sum is judged against its component's mass, or its own size if that is greater.
        scale = np.maximum(right.statistics[:, :1, :1], abs(right.statistics))
        _compare("E-step", copy.expect(0, query), right.statistics, scale)
        found = copy.inspect(*arguments)
        _compare("density", found.worst[:, -1], right.worst[:, -1], abs(right.worst[:, -1]))
        if not 0.7 < len(found.drawn) / len(right.drawn) < 1.4:
            raise RuntimeError("its number of draws differs from the CPU's on a test sample")


def _compare(what: str, found: Array, right: Array, scale: Array) -> None:
    if not (error := np.max(abs(found - right) / scale)) <= TOLERANCE:
        raise RuntimeError(f"its {what} differs from the CPU's by {error:.1g} on a test sample")


class Resident:
    """A device's copy of the whole rows of some blocks. Its passes are those of `mixture.block`."""

    def __init__(self, backend: Backend, blocks: Sequence[Block]) -> None:
        self._backend, (_, d, _), dtype = backend, blocks[0].tiles.shape, blocks[0].tiles.dtype
        self._kernels = backend.kernels(d, dtype)
        weights = np.concatenate([one.weights for one in blocks])
        self._weights = backend.tensor(np.pad(weights, (0, _PADDED - len(weights) % _PADDED)))
        self._planes, start = self._weights.new_zeros(d, len(self._weights)), 0
        for one in blocks:
            self._planes[:, start : start + len(one.weights)] = backend.planes(one.tiles)
            start += len(one.weights)
        self.left_over = [_alone(one.partial, dtype) for one in blocks if one.partial is not None]
        """The rows that lack some values, as blocks for the CPU."""

    def expect(self, _index: int, query: Query) -> Statistics:
        sweeps = self._sweeps(self._terms(query, np.zeros(len(query.means))))
        return _statistics(sum(sweep.statistics for sweep in sweeps), query)

    def inspect(self, index: int, query: Query, rates: Array, seed: int) -> Inspection:
        terms, statistics, nearest, expected = self._terms(query, rates), 0, [], []
        for sweep in self._sweeps(terms):
            statistics += sweep.statistics
            nearest.append(sweep.nearest)
            expected.append(sweep.expected)
        drawn, owners = self._draw(torch.cat(expected), terms, [seed, index])
        densities = torch.cat(nearest).masked_fill_(self._weights == 0, torch.inf)
        lowest, worst = densities.topk(WORST, largest=False)
        table = torch.vstack([self._planes[:, worst], self._weights[worst], lowest]).T
        return Inspection(
            _statistics(statistics, query),
            drawn.T.double().contiguous().cpu().numpy(),
            owners.cpu().numpy(),
            table[table[:, -2] > 0].double().cpu().numpy(),
        )

    def _terms(self, query: Query, rates: Array) -> Terms:
        arrays = query.means, query.whiteners, query.offsets, rates.astype(query.means.dtype)
        return Terms(*map(self._backend.tensor, arrays))

    def _sweeps(self, terms: Terms) -> Iterator[Sweep]:
        step = self._kernels.step(terms)
        for part in zip(self._planes.split(step, 1), self._weights.split(step), strict=True):
            yield self._kernels.sweep(*part, terms)

    def _draw(self, expected: Tensor, terms: Terms, seed: list[int]) -> tuple[Tensor, Tensor]:
        """Draw the points (d, m) first, and then the component that each was drawn for.

        So responsibilities are needed only of the few points that are drawn.
        """
        generator = torch.Generator(self._backend.device)
        generator.manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
        chance = expected.new_empty(len(expected), dtype=torch.float64).uniform_(
            generator=generator
        )
        drawn = self._planes[:, torch.repeat_interleave((chance + expected).long())]
        owners = []
        for part in drawn.split(plain.step(terms), 1):
            odds = plain.joint(part, terms)[0] + terms.rates.log()[:, None]
            gumbel = -torch.empty_like(odds).exponential_(generator=generator).log()
            owners.append((odds + gumbel).argmax(0))
        return drawn, torch.cat(owners)


def _statistics(sums: Tensor, query: Query) -> Statistics:
    """With zeros wherever the CPU sums nothing."""
    size = sums.shape[1]
    summed = np.eye(size, dtype=bool) if query.diagonal else np.tri(size, dtype=bool)
    summed[:, 0] = True
    return np.where(summed, sums.cpu().numpy(), 0.0)


def _alone(partial: PartialRows, dtype: np.dtype) -> Block:
    """A block that has these rows and no others."""
    n, d = partial.rows.shape
    tiles = np.zeros((-(-n // LANES), d, LANES), dtype)
    return Block(tiles, np.zeros(len(tiles) * LANES, dtype), partial._replace(places=np.arange(n)))
