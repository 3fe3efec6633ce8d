"""What Dask runs in each of our worker processes as it starts."""

from ebem_dist.engine.supervisor import collect_less


def dask_setup(_worker: object) -> None:
    collect_less()
