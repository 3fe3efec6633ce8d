"""Labels as NetCDF, with their input's coordinates and the class names as CF flags."""

import re
from pathlib import Path

import numpy as np

from ebem_dist.display.originals import stored_header
from ebem_dist.exports.run import Export
from ebem_dist.extras import require


def write(job: Export) -> list[Path]:
    for library in ("xarray", "h5netcdf"):
        require(library, "cubes", "Writing NetCDF")
    return job.each_input(_write_one)


def _write_one(job: Export, name: str) -> Path:
    from ebem_dist.sources.images.cubes import as_xarray

    target, legend = job.destination.path(name, ".labels.nc"), job.store.legend(name)
    labels = as_xarray(job.store.to_dask(name), stored_header(job.store, name))
    meanings = (re.sub(r"[^\w.+@-]+", "_", label.name) for label in legend)
    labels.attrs["flag_values"] = np.array([0, *(label.number for label in legend)], labels.dtype)
    labels.attrs["flag_meanings"] = " ".join(["no_data", *meanings])
    dataset = labels.to_dataset().assign_attrs(Conventions="CF-1.8")
    encoding = {key: {"_FillValue": None} for key in dataset.coords} | {"labels": {"zlib": True}}
    with job.destination.writing(target) as draft:
        pending = dataset.to_netcdf(draft, engine="h5netcdf", encoding=encoding, compute=False)
        pending.compute(scheduler="synchronous")
    return target
