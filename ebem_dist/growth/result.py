"""What a fit leaves: the model in the data's units, and the path to it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.growth.loop import State
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.mixture.profile import Transform

_KEPT = 32
_LUMA = np.array([0.299, 0.587, 0.114])


class Step(NamedTuple):
    move: str
    log_likelihood: float
    """Per point, on the data that the step saw, at the resolution of the fit."""
    gaps: Array
    mixture: Mixture | None
    """Left out for steps with many components, which would fill the memory."""
    gaussianity: float = np.nan

    @classmethod
    def of(cls, state: State, transform: Transform) -> "Step":
        mixture = transform.restore(state.fit.mixture)
        order = _canonical(mixture)
        likelihood = state.fit.log_likelihood - transform.log_volume
        gaussianity = float(mixture.weights @ state.gaps)
        return cls(state.move, likelihood, state.gaps[order], mixture.replace(order), gaussianity)


def _canonical(mixture: Mixture) -> Array:
    """Low to high, and so dark to light. Unequal weights keep pure colours from tying."""
    d = mixture.dimension
    return np.argsort(mixture.means @ (_LUMA if d == 3 else 0.9 ** np.arange(d)), kind="stable")


@dataclass(frozen=True, eq=False)
class FitResult:
    predictor: Predictor
    history: list[Step]
    reason: str
    covariance_type: str
    log_likelihood: float
    valleys: Array
    """(K, K) depths of the valleys between components, from which they are grouped."""
    iterations: int = 0
    converged: bool = True
    passes: int = 0
    """Over all the data, where the fit began on a sample."""
    feature_gains: Array = field(default_factory=lambda: np.empty(0))
    """Nats per point that each column adds to the clustering, where features were selected."""


def history(state: State | None, transform: Transform) -> list[Step]:
    steps: list[Step] = []
    while state is not None:
        step = Step.of(state, transform)
        steps.append(step._replace(mixture=None) if steps and len(step.gaps) > _KEPT else step)
        state = state.parent
    return steps[::-1]
