"""Slow, obvious twins of the fast paths. Nothing here imports the product."""

import numpy as np
from scipy.special import digamma, gammaln, logsumexp
from scipy.stats import multivariate_normal


def log_joint(x, weights, means, covariances):
    parts = zip(weights, means, covariances, strict=True)
    return np.column_stack([np.log(w) + multivariate_normal(m, c).logpdf(x) for w, m, c in parts])


def em_step(x, w, weights, means, covariances, blur=0.0, noise=0.0, noise_density=1.0):
    """The mean log-likelihood, and the next weights, means, covariances and noise weight."""
    joint = log_joint(x, weights, means, covariances)
    joint -= blur * np.trace(np.linalg.inv(covariances), axis1=1, axis2=2) / 2
    with np.errstate(divide="ignore"):
        joint = np.column_stack([joint, np.full(len(x), np.log(noise * noise_density))])
    density = logsumexp(joint, axis=1)
    *masses, rest = (np.exp(joint - density[:, None]) * w[:, None]).T
    d = x.shape[1]
    return (
        np.average(density, weights=w),
        np.sum(masses, axis=1) / w.sum(),
        np.array([np.average(x, axis=0, weights=m) for m in masses]),
        np.array(
            [np.cov(x.T, aweights=m, bias=True).reshape(d, d) + blur * np.eye(d) for m in masses]
        ),
        rest.sum() / w.sum(),
    )


def marginal_log_joint(x, weights, means, covariances):
    """For rows with NaN: each component's weighted log-density in the columns that are there."""
    rows = [
        log_joint(row[None, has], weights, means[:, has], covariances[:, has][:, :, has])[0]
        for row, has in zip(x, ~np.isnan(x), strict=True)
    ]
    return np.array(rows)


def em_step_with_missing(x, w, weights, means, covariances):
    """The mean log-likelihood, and the next weights, means and covariances."""
    joint = marginal_log_joint(x, weights, means, covariances)
    density = logsumexp(joint, axis=1)
    masses = (np.exp(joint - density[:, None]) * w[:, None]).T
    new_means, new_covariances = [], []
    for mass, mean, c in zip(masses, means, covariances, strict=True):
        filled, doubt = [], []
        for row, has in zip(x, ~np.isnan(x), strict=True):
            slopes = c[:, has] @ np.linalg.inv(c[has][:, has])
            filled.append(mean + slopes @ (row - mean)[has])
            doubt.append(c - slopes @ c[has])
        new_means.append(np.average(filled, axis=0, weights=mass))
        scatter = np.cov(np.transpose(filled), aweights=mass, bias=True)
        new_covariances.append(scatter + np.average(doubt, axis=0, weights=mass))
    return np.average(density, weights=w), masses.sum(axis=1) / w.sum(), new_means, new_covariances


def distances(x):
    return np.linalg.norm(x[:, None] - x, axis=2)


def knn_entropy(x):
    n, d = x.shape
    radii = np.sort(distances(x), axis=1)[:, 4]
    ball = d / 2 * np.log(np.pi) - gammaln(d / 2 + 1)
    return digamma(n) - digamma(4) + ball + d * np.log(radii).mean()


def parzen_entropy(centres, others, widths):
    kernels = multivariate_normal(np.zeros(len(widths)), np.diag(widths**2))
    return -np.mean([logsumexp(kernels.logpdf(centres - y)) - np.log(len(centres)) for y in others])


def blobs(seed, n, centres, sigma=1.0):
    """Round clusters of equal size, and each row's cluster."""
    rng, centres = np.random.default_rng(seed), np.array(centres, float)
    truth = rng.integers(len(centres), size=n)
    return centres[truth] + sigma * rng.standard_normal((n, centres.shape[1])), truth
