"""What a fit leaves: the model in the data's units, the path to it, and why it ended there."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.grouping.tree import ClassTree
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor


class Stop(StrEnum):
    """Why growth ended."""

    NO_GAIN = "no gain"
    GAUSSIAN = "gaussian"
    GIVEN = "given"
    MINIMUM = "minimum"
    CAP = "cap"
    INDIVISIBLE = "indivisible"
    TRAINED = "trained"
    UNRECORDED = "unrecorded"
    """For a model from store format 1, which has only the sentence."""


class Step(NamedTuple):
    """A mixture that was the best so far."""

    move: str
    log_likelihood: float
    """Per point, on the data that the step saw, at the resolution of the fit."""
    gaps: Array
    mixture: Mixture | None
    """Left out for steps with many components or columns, which would fill the memory."""
    gaussianity: float = np.nan
    cost: float = np.nan
    """The description length in nats per point, where that chooses the number of components."""


@dataclass(frozen=True, eq=False)
class FitResult:
    predictor: Predictor
    history: list[Step]
    reason: str
    """`stop` in plain words, as a clause."""
    covariance_type: str
    log_likelihood: float
    iterations: int = 0
    converged: bool = True
    passes: int = 0
    """Over all the data, where the fit began on a sample."""
    feature_gains: Array = field(default_factory=lambda: np.empty(0))
    """Nats per point that each column adds to the clustering, where features were selected."""
    resolution: Array | None = None
    """For each column of the mixture, the σ of the noise through which it was seen."""
    tree: ClassTree | None = None
    """How the components group into classes. Without it, one is built from the predictor."""
    threshold: float | None = None
    """What the Gaussianity had to get under, where that ended growth."""
    stop: Stop = Stop.UNRECORDED
    notes: tuple[str, ...] = ()
    """Sentences for the user on what the fit decided by itself, and on what to try."""
    doubtful: bool = False
    """Whether the result is plainly of little use. The first note then says why."""
    rejected: Step | None = None
    """A mixture with more components that did not pay, without its parameters or gaps."""
