"""The interface of features that see more than one pixel."""

from collections.abc import Sequence
from typing import ClassVar, Self

from msgspec import Struct

from ebem_dist.arrays import Array, Window
from ebem_dist.errors import UsageError
from ebem_dist.imaging.features.reduction import principal_axes, valid_cells
from ebem_dist.windows import with_halo


class Extractor(Struct, frozen=True, kw_only=True, tag_field="kind", tag=str.lower):
    """Its name in lower case is its `--features`. Its fields are stored with the model."""

    stride: int = 1
    """One feature vector stands for a cell of so many pixels along each axis."""

    MEMORY: ClassVar[tuple[float, float]] = (250e6, 800e6)
    """About the bytes that one block takes with its halo, in 2-D and in 3-D."""
    SAMPLE: ClassVar[int] = 1 << 17
    """The most cells to which classes are fitted."""
    SHRINKAGE: ClassVar[float] = 0.01
    """How far a covariance of these features is drawn towards a sphere before it is inverted."""
    MARGIN: ClassVar[int] = 0
    """Cells on each side of a border whose features are a blend of both sides."""
    DISTINCT: ClassVar[float] = 42.0
    """The cost of merging at which `--group auto` leaves two classes apart."""

    @classmethod
    def named(cls, argument: str) -> Self:
        """For `--features NAME:argument`."""
        if argument:
            raise UsageError(f"--features {cls.__name__.lower()} takes nothing after a colon.")
        return cls()

    def extract(self, values: Array) -> Array:
        """(*cells, d) features of (*pixels, channels) float32 values, in 2-D or 3-D.

        The values run from about 0 to 1, with NaN for what is missing.
        """
        raise NotImplementedError

    def halo(self, ndim: int) -> int:
        """How many pixels beyond a cell its features depend on."""
        raise NotImplementedError

    def widen(self, window: Window, shape: Sequence[int]) -> Window:
        """What `extract` needs to give this window the features that it has in the whole image."""
        return self.whole_cells(
            with_halo(window, [self.halo(len(shape))] * len(shape), shape), shape
        )

    def whole_cells(self, window: Window, shape: Sequence[int]) -> Window:
        """The window, widened to the edges of the cells that it touches."""
        return tuple(
            slice(
                side.start - side.start % self.stride, min(side.stop + -side.stop % self.stride, n)
            )
            for side, n in zip(window, shape, strict=True)
        )

    def block(self, ndim: int) -> int:
        """The side, in pixels, of the blocks that are worked on at once. It bounds the memory."""
        return 512 if ndim == 2 else 64

    def smoothing(self, ndim: int) -> tuple[float, ...]:
        """The distances, in cells, over which labels are made to agree, step by step."""
        return (2.0, 1.0)

    def axes(self, grids: Sequence[Array]) -> Array:
        """The (d, k) axes on which to look for classes in these (*cells, d) features."""
        return principal_axes(valid_cells(grids), 24)
