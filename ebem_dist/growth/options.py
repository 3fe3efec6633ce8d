"""Everything that decides how a mixture is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from ebem_dist.arrays import Array
from ebem_dist.growth.tuning import Tuning
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.settings.fitting import Search


@dataclass(kw_only=True)
class FitOptions(Search):
    """`EBEM` documents each field. The defaults suit point sets."""

    n_components: int | None = None
    min_components: int = 1
    """Where the number is chosen, grow at least so many, as for a given number of classes."""
    transform: str | Sequence[str] = "none"
    """For all columns, or one for each."""
    resolution: float | Array | None = None
    reg_covar: float | None = None
    tol: float = 1e-4
    max_iter: int = 200
    init: str = "ebem"
    n_init: int = 1
    seed: int = 0
    start: Mixture | None = None
    """Begin from this mixture, in the data's own units, and not from one Gaussian."""
    drawn: int = 1024
    """The fewest rows to draw for each component, from which its gap is read."""
    grouped: bool = True
    """Whether components may be grouped later, so that their tree is worth building."""
    pixels: bool = False
    """The rows are an image's: see them at its resolution, and number them dark to light."""
    device: Literal["auto", "cpu", "cuda"] = "cpu"
    """A fit that makes its own options, within a job, must not take a GPU unasked."""
    tuning: Tuning = field(default_factory=Tuning)

    @property
    def moves_blindly(self) -> bool:
        """Whether moves are the published ones, which start far from an optimum and often fail."""
        return self.split != "likelihood" or self.growth != "split"

    @property
    def projects(self) -> bool:
        """Whether wide data may be fitted in a projection."""
        return self.covariance_type == "auto" and not self.select_features
