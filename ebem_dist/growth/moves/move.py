"""A move, and what a proposer knows when it makes one."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ebem_dist.growth.criteria import Criterion
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.schedule import Stage
from ebem_dist.growth.survey import Survey
from ebem_dist.mixture.gaussians import Mixture


class Move(NamedTuple):
    name: str
    removed: tuple[int, ...] = ()
    added: Mixture | None = None
    """With weights as shares of the whole mixture."""
    gain: float = 0.0
    """The expected change of the log-likelihood, per point of all the data."""
    measured: bool = True
    """False if the gain is unknown, or no more than chance gives on the points that showed it."""
    noise: float | None = None
    """The uniform component's new weight, if that changes."""
    needed: float = -math.inf
    """What it must gain in the end, where the criterion's cost does not say."""


@dataclass(frozen=True)
class Position:
    """Where the search stands."""

    survey: Survey
    options: FitOptions
    criterion: Criterion
    stage: Stage
    noise_log_density: float | None
    """None where the uniform component may not be switched on."""
    threads: int

    @property
    def price(self) -> float:
        return self.criterion.price(self.survey.family, self.stage.observations)


Proposer = Callable[[Position], Iterable[Move]]


def make(moves: Sequence[Move], mixture: Mixture, noise_log_density: float | None) -> Mixture:
    """The mixture after these moves, of which no two remove the same component."""
    kept = mixture.without(*(k for move in moves for k in move.removed))
    parts = [(m.added.weights, m.added.means, m.added.covariances) for m in moves if m.added]
    added = Mixture(*map(np.concatenate, zip(*parts, strict=True))) if parts else None  # type: ignore[arg-type]
    result = mixture.replace(kept, added)
    for move in moves:
        if move.noise is not None:
            result = result.with_noise(move.noise, noise_log_density or 0.0)
    return result
