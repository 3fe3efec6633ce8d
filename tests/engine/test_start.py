"""The kind of workers that a run gets."""

import pytest

from ebem_dist.engine.clusters import start
from ebem_dist.engine.monitor.progress import Progress
from ebem_dist.engine.resources import Resources


@pytest.mark.parametrize(("size", "threads"), [(1e6, [2]), (1e10, [1, 1])])
def test_a_few_large_inputs_get_processes_where_there_are_many_cores(size, threads, monkeypatch):
    monkeypatch.setattr(start, "_THREADS_THAT_SCALE", 1)
    with start.LazyCluster(Resources(workers=2, device="cpu"), Progress(), None, True) as cluster:
        cluster.suit_input_size(size)
        assert list(cluster.engine.client.nthreads().values()) == threads
