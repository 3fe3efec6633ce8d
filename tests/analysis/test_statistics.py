"""Statistics over blocks equal a pandas groupby on all the rows."""

import numpy as np
import pandas as pd
import pytest

from ebem_dist.analysis import statistics


@pytest.mark.parametrize("held", [0, 1 << 20])
@pytest.mark.parametrize("dtype", ["uint8", ">i2", "float16", "float32", "float64"])
def test_statistics_equal_a_groupby(dtype, held, monkeypatch):
    monkeypatch.setattr(statistics, "_HELD_BYTES", held)
    rng = np.random.default_rng(0)
    values = rng.normal([100, 0, 3], [20, 300, 0.5], (3001, 3))
    values = (abs(values) % 256 if dtype == "uint8" else values).astype(dtype)
    group = rng.integers(-1, 3, len(values))
    group[5] = 4  # Group 3 is empty, and group 4 has one row.
    if values.dtype.kind == "f":
        values[::7, 0], values[::11, 1], values[group == 2, 2] = np.nan, -np.inf, np.nan
    if dtype == "float64":
        values[:, 0] += 1e9

    def read():
        return zip(np.array_split(values, 4), np.array_split(group, 4), strict=True)

    grouped = pd.DataFrame(values.astype(float)).replace(-np.inf, np.nan).groupby(group)
    expected = [*map(grouped.quantile, (0.5, 0.25, 0.75)), grouped.mean(), grouped.std()]
    expected = np.dstack([frame.reindex(range(5)) for frame in expected])
    found = statistics.statistics(read, 5, len(values))
    np.testing.assert_allclose(found[..., :3], expected[..., :3], rtol=1e-15)
    np.testing.assert_allclose(found[..., 3:], expected[..., 3:], rtol=1e-7)
