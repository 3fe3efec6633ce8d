"""The interface of features that see more than one pixel."""

from msgspec import Struct

from ebem_dist.arrays import Array


class Extractor(Struct, frozen=True, tag_field="kind", tag=str.lower):
    """Its fields are its definition, which is stored with the model."""

    stride: int = 1
    """One feature vector stands for a cell of so many pixels along each axis."""

    @property
    def halo(self) -> int:
        """How many pixels beyond a cell its features depend on."""
        raise NotImplementedError

    def extract(self, values: Array, valid: Array | None) -> Array:
        """(*cells, d) features of (*pixels, channels) values, in 2-D or 3-D."""
        raise NotImplementedError
