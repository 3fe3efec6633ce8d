"""The GPU beside this machine's cores. It needs an NVIDIA GPU, the extra "gpu" and 16 GB of memory.

Compilation and the copy to the GPU are left out of the iterations, and are part of the whole fit.
"""

import numpy as np
from measure import best, draw, gaussians, run_parts, timed

from ebem_dist import EBEM
from ebem_dist.mixture.data import MemoryData
from ebem_dist.mixture.family import COVARIANCES, Family
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.threads import available_cores

SIZES = [(20_000_000, 3, 8), (10_000_000, 8, 16), (2_000_000, 32, 16), (1_000_000, 64, 64)]
WHOLE = (10_000_000, 64, 64)


def iteration(data, mixture):
    blank = np.zeros(mixture.dimension)
    family = Family(COVARIANCES["full"], blank, blank)
    return family.maximise(data.expect(mixture, family), mixture)


def iterations(_):
    """One EM iteration with full covariances, ms"""
    for n, d, k in SIZES:
        weights, means, roots = truth = gaussians(0, d, k, 2 / np.sqrt(d))
        x, start = draw(truth, n)[0], Mixture(weights, means, roots @ roots.transpose(0, 2, 1))
        results, times = [], []
        for device in ("cuda", "cpu"):
            data = MemoryData(x, threads=available_cores(), device=device)
            results.append(iteration(data, start).covariances)
            times.append(1000 * best(iteration, data, start, repeats=5))
        print(
            f"n, d, K = {n, d, k}: GPU {times[0]:.1f}, {available_cores()} cores {times[1]:.1f}; "
            f"covariances differ by {abs(results[0] - results[1]).max():.0e}"
        )


def whole(_):
    """A whole fit with K found, s"""
    n, d, k = WHOLE
    x = draw(gaussians(0, d, k, 1), n)[0]
    for device in ("cuda", "cpu"):
        seconds, model = timed(EBEM(covariance_type="full", device=device).fit, x)
        print(f"n, d, K = {WHOLE}, {device}: {seconds:.1f}, K = {model.n_components_}")


if __name__ == "__main__":
    run_parts(__doc__, iterations, whole)
