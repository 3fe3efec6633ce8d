"""A fresh start from round components, for what no single move can mend.

Splits alone turn a regular grid of clusters into stripes, for one.
"""

from collections.abc import Iterator

import numpy as np

from ebem_dist.growth.criteria import mdl_price
from ebem_dist.growth.moves.move import Move, Position
from ebem_dist.growth.starts import compact
from ebem_dist.growth.survey import Survey
from ebem_dist.mixture.family import Family
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.summary import thin


def reseed(at: Position) -> Iterator[Move]:
    if fresh := seeds(at.survey, at.survey.family, at.stage.observations, at.criterion.most):
        yield Move("reseed", tuple(range(len(at.survey.mixture))), fresh, measured=False)


def seeds(survey: Survey, family: Family, observations: float, most: int) -> Mixture | None:
    """As many components of `family` as the Gaussianity could pay for, if it is beyond chance."""
    count, price = len(survey.mixture), mdl_price(family, observations)
    error = float(np.linalg.norm(survey.mixture.weights * survey.gap_errors))
    if count < 3 or survey.gaussianity < max(1.5 * error, price):
        return None
    rows, weights = thin(*survey.pooled(), 1 << 14, survey.rng)
    wanted = min(count + survey.gaussianity / price, 6 * count)
    affordable = max(len(rows) // (5 * family.component_parameters), count)
    return compact(rows, weights, min(int(wanted), affordable, most, len(rows)), family, survey.rng)
