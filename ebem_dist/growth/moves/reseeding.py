"""A fresh start from round components, for what no single move can mend.

Splits alone turn a regular grid of clusters into stripes, for one.
"""

from collections.abc import Iterator

import numpy as np

from ebem_dist.growth.criteria import mdl_price
from ebem_dist.growth.moves.move import Move, Position
from ebem_dist.growth.starts import compact
from ebem_dist.mixture.summary import thin


def reseed(at: Position) -> Iterator[Move]:
    """As many components as the Gaussianity could pay for, if it shows that much is unexplained."""
    survey, mixture = at.survey, at.survey.mixture
    error = float(np.linalg.norm(mixture.weights * survey.gap_errors))
    price = mdl_price(survey.family, at.stage.observations)
    if len(mixture) < 3 or survey.gaussianity < max(1.5 * error, price):
        return
    rows, weights = thin(*survey.pooled(), at.options.tuning.first_sample, survey.rng)
    wanted = min(len(mixture) + survey.gaussianity / price, 4 * len(mixture))
    affordable = max(len(rows) // (5 * survey.family.component_parameters), len(mixture))
    count = min(int(wanted), affordable, at.criterion.most, len(rows))
    fresh = compact(rows, weights, count, survey.family, survey.rng)
    yield Move("reseed", tuple(range(len(mixture))), fresh, measured=False)
