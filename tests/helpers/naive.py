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
