"""Workers as Slurm or PBS jobs, through dask-jobqueue, with the scheduler in this process."""

import asyncio
import inspect
import logging
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
from distributed import Client, Status

from ebem_dist.engine.clusters.config import Options, refuse_unknown_keys, whole_number
from ebem_dist.engine.resources import ALLOCATOR, Resources, memory_size
from ebem_dist.errors import EbemError, UsageError

_RESERVED = {"self", "base_class_kwargs", "scheduler", "name", "security", "protocol", "processes"}
"""Keys of dask-jobqueue that would undo TLS, or the replacement of jobs that end."""
_ADDED = {
    # A worker's own web server has no TLS.
    "worker_extra_args": ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    # A worker that paused over its memory limit would never go on.
    "job_script_prologue": [
        "export DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE=False",
        *(f"export {name}={value}" for name, value in ALLOCATOR.items()),
    ],
}


@dataclass(frozen=True)
class Batch:
    cluster_class: Any
    jobs: int
    options: Options
    """Of one job."""
    keys_folder: Path
    resources: Resources

    @classmethod
    def slurm(cls, options: Options, resources: Resources) -> "Batch":
        return cls._of(_jobqueue().SLURMCluster, options, resources)

    @classmethod
    def pbs(cls, options: Options, resources: Resources) -> "Batch":
        return cls._of(_jobqueue().PBSCluster, options, resources)

    @classmethod
    def _of(cls, cluster_class: Any, options: Options, resources: Resources) -> "Batch":
        classes = (cluster_class.job_cls, _jobqueue().core.Job)
        known = {key for one in classes for key in inspect.signature(one).parameters}
        refuse_unknown_keys(
            options, known - _RESERVED | {"jobs", "shared_temp_directory", "scheduler_options"}
        )
        jobs, cores = whole_number(options, "jobs"), whole_number(options, "cores")
        memory_size(options.get("memory"), "memory")
        if not isinstance(options.get("walltime", ""), str):
            raise UsageError('YAML reads the walltime as a number. Quote it, as in "01:00:00".')
        for key in (*_ADDED, "job_extra_directives", "job_directives_skip"):
            if not isinstance(options.get(key, []), list):
                raise UsageError(f"{key} is not a list. Put each item on a line, after a dash.")

        def given(key: str) -> Any:
            """The file's value, or else that of the site's own configuration of dask-jobqueue."""
            name = options.get("config_name", cluster_class.job_cls.config_name)
            return options.get(
                key, dask.config.get(f"jobqueue.{name}.{key.replace('_', '-')}", None)
            )

        scheduler = given("scheduler_options") or {}
        if not isinstance(scheduler, dict) or {"protocol", "security"} & scheduler.keys():
            raise UsageError(
                "scheduler_options must be lines such as interface: ib0, without protocol or "
                "security, since the cluster always uses TLS."
            )
        own = options | {key: [*added, *(given(key) or [])] for key, added in _ADDED.items()}
        dashboard = {"dashboard_address": resources.dashboard}
        own["scheduler_options"] = dashboard | scheduler | {"dashboard": False}
        own |= {"processes": 1, "memory": str(own["memory"])}
        del own["jobs"]
        folder = Path(os.path.expandvars(str(own.pop("shared_temp_directory", "."))))
        jobs = math.ceil(resources.workers / cores) if resources.workers else jobs
        return cls(cluster_class, jobs, own, folder.expanduser().absolute(), resources)

    @property
    def slots(self) -> int:
        return self.jobs * int(self.options["cores"])

    @contextmanager
    def cluster(self) -> Iterator[Any]:
        """A scheduler with one-off TLS keys, and no job yet."""
        if not (self.keys_folder.is_dir() and os.access(self.keys_folder, os.W_OK)):
            raise UsageError(
                f"{self.resources.cluster}: The workers' keys cannot be put in {self.keys_folder}. "
                "Set shared_temp_directory to a writable folder that all nodes see."
            )
        with self._reporting():
            cluster = self.cluster_class(
                job_cls=_closing(self.cluster_class.job_cls),
                security=True,
                shared_temp_directory=str(self.keys_folder),
                silence_logs=logging.CRITICAL,
                **self.options,
            )
        # dask-jobqueue leaves the deletion of the keys to the garbage collector.
        with cluster._job_ca_file, cluster._job_cert, cluster._job_key, cluster:
            yield cluster

    @contextmanager
    def start(self) -> Iterator[Client]:
        command = self.cluster_class.job_cls.submit_command
        with self._reporting():
            if not shutil.which(command):
                raise OSError(f"there is no {command} command on this machine")
        with self.cluster() as cluster:
            with self._reporting():
                cluster.sync(_submit, cluster, self.jobs)
            cluster.adapt(minimum_jobs=self.jobs, maximum_jobs=self.jobs)
            with Client(cluster, set_as_default=False) as client:
                yield client

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except EbemError:
            raise
        except (OSError, RuntimeError, ValueError, TypeError) as error:
            cause = " ".join(str(error).rpartition("stderr:")[2].split())
            raise EbemError(
                f"Cannot start the cluster in {self.resources.cluster}: {cause.rstrip('.')}. "
                "Correct the file, and run where jobs can be submitted."
            ) from None


async def _submit(cluster: Any, jobs: int) -> None:
    """Unlike `scale` alone, this raises if the batch system refuses a job."""
    cluster.scale(jobs=jobs)
    await cluster
    await asyncio.gather(*cluster.workers.values())


def _closing(job_class: Any) -> Any:
    """Dask will not close a cluster until its jobs say that they have closed."""

    class Job(job_class):  # type: ignore[misc]
        async def close(self) -> None:
            await super().close()
            self.status = Status.closed

    return Job


def _jobqueue() -> Any:
    try:
        import dask_jobqueue
    except ImportError:
        raise UsageError("It needs dask-jobqueue. Install ebem-dist's cluster extra.") from None
    return dask_jobqueue
