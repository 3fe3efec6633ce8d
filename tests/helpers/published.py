"""The synthetic data of the two source papers."""

import numpy as np

FIVE = (
    [0.2] * 5,
    [(-1, -1), (6, 3), (3, 6), (2, 2), (0, 0)],
    [
        np.diag([0.2, 0.3]),
        [[0.6, 0.15], [0.15, 0.6]],
        np.diag([0.4, 0.25]),
        np.diag([0.6, 0.3]),
        np.diag([0.2, 0.3]),
    ],
    2500,
)
OVERLAPPING = (
    [0.3, 0.3, 0.3, 0.1],
    [(-4, -4), (-4, -4), (2, 2), (-1, -6)],
    [[[1, 0.5], [0.5, 1]], [[6, -2], [-2, 6]], [[2, -1], [-1, 2]], np.eye(2) / 8],
    1000,
)


def draw(mixture, seed, outliers=0.0):
    """Points from one of the thesis's mixtures, then uniform outliers around them."""
    weights, means, covariances, size = mixture
    rng = np.random.default_rng(seed)
    parts = zip(means, covariances, rng.multinomial(size, weights), strict=True)
    x = np.concatenate([rng.multivariate_normal(*part) for part in parts])
    low, high = x.min(axis=0), x.max(axis=0)
    margin = (high - low) / 4
    return np.concatenate([x, rng.uniform(low - margin, high + margin, (int(outliers * size), 2))])


def four_classes(seed):
    """Pavlov's 820 points and their classes."""
    rng = np.random.default_rng(seed)
    parts = [
        ((0, 0), np.diag([1 / 4, 1 / 2]), 150),
        ((4, 0), [[1, 5 / 6], [5 / 6, 1]], 150),
        ((-2, 2), np.eye(2) / 3, 200),
        ((2, 4), np.eye(2) / 10, 120),
        ((2, 2), np.diag([1.25, 0.05]), 200),
    ]
    x = np.concatenate([rng.multivariate_normal(*part) for part in parts])
    return x, np.repeat([0, 0, 1, 2, 3], [part[2] for part in parts])
