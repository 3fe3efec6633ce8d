"""Point sets that are larger than the memory allowed, or wide."""

import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import best, draw, ebem, gaussians, run_parts, timed
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from ebem_dist import EBEM, open_store
from ebem_dist.engine.clusters.start import Resources, start
from ebem_dist.engine.monitor.progress import Progress
from ebem_dist.engine.shards import Shards, shard
from ebem_dist.mixture.block import Frame
from ebem_dist.mixture.data import MemoryData
from ebem_dist.mixture.family import COVARIANCES, Family
from ebem_dist.mixture.gaussians import Mixture

MILLION = 1_000_000
TWELVE = gaussians(3, 3, 12, 3.0)


def write(folder, millions, alter=lambda index, x: x):
    """Files of ten row groups of a million rows."""
    folder.mkdir()
    schema = pa.schema([(name, pa.float32()) for name in "xyz"])
    for first in range(0, millions, 10):
        with pq.ParquetWriter(folder / f"{first:03}.parquet", schema, use_dictionary=False) as file:
            for index in range(first, first + 10):
                file.write_table(
                    pa.table(list(alter(index, draw(TWELVE, MILLION, index)[0]).T), schema=schema)
                )
    return folder


def one_more_step(model, millions):
    """How far one EM step on all the points moves a mean, in σ."""
    mixture = Mixture(model.weights_, model.means_, model.covariances_)
    family = Family(COVARIANCES["full"], np.zeros(3), np.zeros(3))
    parts = (
        MemoryData(draw(TWELVE, MILLION, index)[0]).expect(mixture, family)
        for index in range(millions)
    )
    return mixture.distances(family.maximise(sum(parts), mixture).means).max()


def streamed(scratch):
    """Twelve overlapping components in Parquet, with --memory 2GB"""
    apart = cdist(TWELVE[1], TWELVE[1]) + np.diag(np.full(12, np.inf))
    print(f"the nearest two means are {apart.min():.1f} apart; σ is about 1")
    for millions in (10, 100):
        out = scratch / f"{millions}.zarr"
        usage = ebem(
            "label", write(scratch / str(millions), millions), "-o", out, "--memory", "2GB"
        )
        store = open_store(out)
        model, labelled = store.model, store.table.pixels.sum()
        errors = cdist(TWELVE[1], model.means_).min(axis=1)
        floor = np.sqrt(3 / (TWELVE[0] * millions * MILLION))
        print(
            f"{millions} million: {usage}, K={model.n_components_}, {labelled:,} labelled, "
            f"{model.n_passes_ + 1} passes; one more step {one_more_step(model, millions):.5f} σ; "
            f"mean error {errors.mean():.5f}, or {floor.mean():.5f} with known memberships"
        )


def rare(scratch):
    """A distant cluster of 200 points among 50 million, scattered through the files"""

    def plant(index, x):
        x[1000:1004] = np.random.default_rng(index).normal([25, -25, 25], 1, (4, 3))
        return x

    usage = ebem("label", write(scratch / "in", 50, plant), "-o", scratch / "out.zarr")
    store = open_store(scratch / "out.zarr")
    smallest = store.table.groupby("label").pixels.sum().min()
    print(
        f"{usage}, K={store.model.n_components_}, smallest {smallest}, {store.model.n_passes_ + 1} passes"
    )


def wide(_):
    """Ours finding K, beside scikit-learn told K"""
    warnings.simplefilter("ignore")
    for n, d, k in [(5 * MILLION, 16, 20), (MILLION, 64, 10)]:
        x, truth = draw(gaussians(0, d, k, 6 / np.sqrt(d)), n)
        EBEM().fit(x[:2000, :4])  # loads the kernels
        for model in (EBEM(), GaussianMixture(k, random_state=0)):
            seconds, _ = timed(model.fit, x)
            score = adjusted_rand_score(truth[:200_000], model.predict(x[:200_000]))
            print(
                f"{n, d, k} {type(model).__name__}: {seconds:.1f} s, K={len(model.means_)}, ARI {score:.3f}",
                flush=True,
            )


class Drawn:
    name, size = "", MILLION

    def __init__(self, seed):
        self.seed = seed

    def read(self):
        yield draw(TWELVE, MILLION, self.seed)[0], None


def overhead(_):
    """An E-step over 50 million points in worker memory, beside the bare kernel on two threads"""
    weights, means, factors = TWELVE
    mixture = Mixture(weights, means, factors @ factors.transpose(0, 2, 1))
    family, pieces = (
        Family(COVARIANCES["full"], np.zeros(3), np.zeros(3)),
        list(map(Drawn, range(50))),
    )
    bare = MemoryData(np.concatenate([next(piece.read())[0] for piece in pieces]), threads=2)
    floor = best(bare.expect, mixture, family, repeats=8)
    for processes in (False, True):
        with start(Resources(workers=2, processes=processes), Progress(), None) as engine:
            data = Shards.of(engine, shard(pieces, 3), 3, None).data(Frame.identity(3), bare.total)
            seconds = best(data.expect, mixture, family, repeats=8)
        print(
            f"processes={processes}: {seconds:.3f} s against {floor:.3f} s, {seconds / floor:.2f}x"
        )


if __name__ == "__main__":
    run_parts(__doc__, streamed, rare, wide, overhead)
