"""Shards on Dask give what the same rows give in memory."""

import numpy as np
import pytest
from naive import blobs
from numpy.testing import assert_allclose, assert_array_equal

from ebem_dist.engine.shards import Loaded, Shards
from ebem_dist.engine.tasks import Engine
from ebem_dist.growth.fitting import fit
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.survey import Survey
from ebem_dist.mixture.block import Frame
from ebem_dist.mixture.data import MemoryData
from ebem_dist.mixture.family import COVARIANCES, Family
from ebem_dist.mixture.gaussians import Mixture

X = blobs(0, 60_000, [[0, 0], [6, 0], [0, 20]])[0]
X = X[np.argsort(X[:, 0])]
MIXTURE = Mixture(
    np.array([2, 1]) / 3, np.array([[3.0, 0], [0, 20]]), np.array([np.diag([10, 1.0]), np.eye(2)])
)
FAMILY = Family(COVARIANCES["full"], np.zeros(2), np.zeros(2))


def on_dask(client, count, memory):
    shards = [[Loaded(part, None)] for part in np.array_split(X, count)]
    return Shards.of(Engine(client, memory=memory), shards, 2, None).data(Frame.identity(2), len(X))


@pytest.mark.parametrize("count", [1, 5, 40])
def test_statistics_agree_and_memory_changes_nothing(client, count):
    kept, mixed, streamed = (
        on_dask(client, count, m).expect(MIXTURE, FAMILY) for m in (1e9, 4e5, 0)
    )
    assert_allclose(kept, MemoryData(X).expect(MIXTURE, FAMILY), rtol=1e-5, atol=0.05)
    assert_array_equal(kept, mixed)
    assert_array_equal(kept, streamed)


def test_entropy_gaps_agree(client):
    def gaps(data):
        options = {
            "estimator": "knn",
            "size": 1024,
            "rng": np.random.default_rng(0),
        }
        return np.mean([Survey(data, MIXTURE, FAMILY, **options).gaps for _ in range(4)], axis=0)

    near, far = gaps(MemoryData(X)), gaps(on_dask(client, 20, 1e9))
    assert_allclose(far, near, atol=0.05)
    assert_allclose(far, [np.log(10) / 2 - np.log(2), 0], atol=0.05)


def test_a_transform_and_missing_values_reach_the_passes_over_all_rows(client):
    x = np.exp(blobs(0, 600_000, [[0, 0], [1, 1]], 0.3)[0])
    x[::9, 0], x[4::9, 1] = np.nan, -9999
    shards = Shards.of(Engine(client, memory=1e9), [[Loaded(x, None)]], 2, None)
    result = fit(shards, FitOptions(n_components=2, transform="log", grouped=False))
    assert result.passes > 0
    assert_allclose(result.predictor.mixture.means, [[0, 0], [1, 1]], atol=0.01)


def test_mostly_masked_shards_still_give_a_full_sample():
    x = np.full((6_000_000, 1), np.nan, np.float32)
    x[::1000] = X[:6000, :1]
    assert len(Shards.of(Engine(None), [[Loaded(x, None)]], 1, None).summary(0).rows) == 6000
