"""Feature selection: does a column tell components apart, given the other columns?

A column adds nothing if one regression on the others, the same for all components, describes it
as briefly as the mixture does (after Raftery and Dean, 2006).
"""

import math

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.mixture.data import MemoryData
from ebem_dist.mixture.em import em
from ebem_dist.mixture.family import COVARIANCES, Family
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor


def useful_columns(
    rows: Array,
    weights: Array,
    mixture: Mixture,
    family: Family,
    observations: float,
    allowances: Array,
) -> tuple[Array, Array]:
    """The columns to keep, and each column's net gain in nats per point.

    A column's allowance is what a mixture gains on it alone without finding a valley: shape,
    not clusters. Columns go a few at a time, since two may each look useless beside the other.
    """
    mixture = mixture.with_noise(0.0, 0.0)
    rows = Predictor.of(mixture).coordinates(rows)  # with missing values filled in
    rows, weights = rows[~np.isnan(rows[:, 0])], weights[~np.isnan(rows[:, 0])]
    whole = Family(COVARIANCES["full"], family.blur, family.floor).gaussians(rows, weights[None])

    def saving(columns: Array) -> float:
        """What the mixture saves over one Gaussian in these columns."""
        if not len(columns):
            return 0.0
        part = Family(family.covariance, family.blur[columns], family.floor[columns])
        fit = em(MemoryData(rows[:, columns], weights), mixture.marginal(columns), part, 1e-4, 10)
        single = whole.marginal(columns)
        if family.covariance.diagonal:
            single = part.gaussians(rows[:, columns], weights[None])
        extra = part.parameters(len(mixture)) - part.parameters(1)
        penalty = extra * math.log(observations) / (2 * observations)
        return fit.log_likelihood + float(single.entropies[0]) - penalty

    kept, gains = np.arange(rows.shape[1]), np.zeros(rows.shape[1])
    while len(mixture) > 1:
        together = saving(kept)
        gains[kept] = [together - saving(kept[kept != column]) for column in kept]
        gains[kept] -= allowances[kept]
        useless = [column for column in kept[np.argsort(gains[kept])] if gains[column] <= 0]
        if not useless or len(kept) == 1:
            break
        kept = np.setdiff1d(kept, useless[: max(1, len(useless) // 4)])
    return kept, gains
