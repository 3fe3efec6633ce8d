"""The vector exp and log against NumPy's, over the whole range that they promise."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ebem_dist.simd import LANES, exp, load, log, store

each_precision = pytest.mark.parametrize(
    ("dtype", "cutoff", "error"), [(np.float32, -40, 3e-6), (np.float64, -400, 1e-13)]
)


@numba.njit
def both(exponents, numbers):
    for at in range(0, len(exponents), LANES):
        store(exponents, at, exp(load(exponents, at)))
        store(numbers, at, log(load(numbers, at)))
    return exponents, numbers


@each_precision
def test_exp_is_exact_to_rounding_down_to_its_cutoff_and_zero_below(dtype, cutoff, error):
    x = np.r_[np.linspace(cutoff + 1e-3, 0, 64_000), -np.geomspace(1e-30, 1, 640)].astype(dtype)
    assert_allclose(both(x.copy(), np.ones_like(x))[0], np.exp(x.astype(float)), rtol=error)
    far = np.r_[np.geomspace(cutoff, -3e38, 63), -np.inf].astype(dtype)
    assert_array_equal(both(far, np.ones_like(far))[0], 0)
    assert_array_equal(both(np.zeros(64, dtype), np.ones(64, dtype)), [[1] * 64, [0] * 64])


@each_precision
def test_log_is_exact_to_rounding_for_all_normal_numbers(dtype, cutoff, error):
    limits = np.finfo(dtype)
    wide = np.geomspace(float(limits.tiny), float(limits.max) / 2, 64_000)
    x = np.r_[wide, np.linspace(0.5, 2, 6400), 1 + np.arange(-32, 32) * limits.eps].astype(dtype)
    assert_allclose(both(np.zeros_like(x), x.copy())[1], np.log(x.astype(float)), rtol=error)
