"""Cluster files, the job scripts that they give, and the resources that a job finds."""

import re
import shlex
import subprocess

import dask
import dask_jobqueue  # noqa: F401 - it must add its defaults before a test sets one of them
import pytest
from distributed import Security
from runs import CONFIGS

from ebem_dist import EbemError, segment
from ebem_dist.cli import cli
from ebem_dist.engine import resource_limits
from ebem_dist.engine.clusters.config import configure
from ebem_dist.engine.resources import Resources

SLURM = "type: slurm\njobs: 1\ncores: 1\nmemory: 1GB\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "Cannot read it"),
        ("", "needs a line type"),
        ("type: lsf", "needs a line type"),
        ("type: local\ntoken: [hunter2", "not one YAML document at line 2"),
        ("type: local\nworker: 2", "no key 'worker'. Use workers"),
        ("type: local\nworkers: 0", "at least 1"),
        ("type: local\nmemory: lots", "500MB or more"),
        ("type: slurm\ncores: 1\nmemory: 1GB", "jobs is missing"),
        (SLURM + "walltime: 1:00:00", "Quote it"),
        (SLURM + "security: false", "no key 'security'"),
        (SLURM + "worker_extra_args: --nanny", "not a list"),
        ("kind: DaskCluster", "needs metadata.name"),
        ((CONFIGS / "kubernetes.yaml").read_text().replace("ebem-tls", "x"), "have no keys"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_faulty_file_is_explained_before_anything_is_written(photos, out, tmp_path, text, words):
    path = tmp_path / "cluster.yaml"
    if text is not None:
        path.write_text(text)
    with pytest.raises(EbemError, match=rf"cluster\.yaml: .*{words}") as error:
        segment(photos, out, cluster=path)
    assert "hunter2" not in str(error.value)
    assert not out.exists()


def test_a_batch_file_keeps_the_sites_prologue_and_takes_scheduler_options(tmp_path):
    (path := tmp_path / "c.yaml").write_text(
        "type: slurm\njobs: 1\ncores: 1\nmemory: 1GB\nscheduler_options: {host: 127.0.0.1}\n"
        f"shared_temp_directory: {tmp_path}"
    )
    with dask.config.set({"jobqueue.slurm.job-script-prologue": ["module load python"]}):
        batch = configure(Resources(cluster=str(path)))[1]
    with batch.cluster() as cluster:
        assert cluster.scheduler_address.startswith("tls://127.0.0.1:")
        assert "module load python" in cluster.job_script()


def test_a_kubernetes_cluster_belongs_to_the_commands_pod(monkeypatch):
    monkeypatch.setenv("EBEM_POD_NAME", "nightly-1")
    monkeypatch.setenv("EBEM_POD_UID", "1234")
    cluster = configure(Resources(cluster=str(CONFIGS / "kubernetes.yaml")))[1]
    owners = [one["metadata"]["ownerReferences"] for one in cluster.objects(Security.temporary())]
    assert [(own[0]["name"], own[0]["uid"]) for own in owners] == [("nightly-1", "1234")] * 2


def test_flags_override_a_local_file(tmp_path):
    (path := tmp_path / "a.yaml").write_text("type: local\nworkers: 3\nmemory: 2GB")
    assert configure(Resources(workers=5, cluster=str(path))) == (
        Resources(workers=5, memory="2GB"),
        None,
    )
    assert configure(Resources(cluster=str(CONFIGS / "local.yaml")))[0].processes


def test_pbs_job_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "/nowhere")
    batch = configure(Resources(cluster=str(CONFIGS / "pbs.yaml")))[1]
    batch.options["interface"] = "lo"
    with batch.cluster() as cluster:
        script = cluster.job_script()
    for line in ("-N ebem-worker", "-l select=1:ncpus=2:mem=3815MB", "-l walltime=01:00:00", "-V"):
        assert f"#PBS {line}\n" in script
    for words in ("tls://127.0.0.1:", "--tls-key", "--nthreads 2", "--lifetime 55m"):
        assert words in script.splitlines()[-1]
    subprocess.run(["/bin/bash", "-n"], input=script, text=True, check=True)
    with pytest.raises(EbemError, match="no qsub command"), batch.start():
        pass


@pytest.mark.parametrize("name", ["crontab", "ebem.service"])
def test_schedules_give_valid_commands(name):
    [line] = re.findall(r"bin/ebem segment ([^>\n]*)", (CONFIGS / name).read_text())
    assert cli.commands["segment"].make_context("segment", shlex.split(line)).params["min_age"]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """64 cores and 256 GiB, with this process in the control group job/step."""
    for name in (*resource_limits._CORE_VARIABLES, "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "job/step").mkdir(parents=True)
    (membership := tmp_path / "cgroup").write_text("0::/job/step\n")
    facts = {"CPU_COUNT": 64, "MEMORY_LIMIT": 256 << 30, "CGROUPS": tmp_path}
    for name, value in (facts | {"MEMBERSHIP": membership}).items():
        monkeypatch.setattr(resource_limits, name, value)
    return tmp_path


@pytest.mark.parametrize(
    ("variables", "cores", "gibibytes"),
    [
        ({}, 64, 256),
        ({"SLURM_CPUS_PER_TASK": 4, "SLURM_CPUS_ON_NODE": 8, "SLURM_MEM_PER_CPU": 2048}, 4, 8),
        ({"SLURM_CPUS_ON_NODE": 8, "SLURM_MEM_PER_NODE": 0}, 8, 256),
        ({"NCPUS": 3}, 3, 256),
    ],
)
def test_a_batch_allocation_is_respected(machine, monkeypatch, variables, cores, gibibytes):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    assert (Resources().embedded_workers, Resources().embedded_memory) == (cores, gibibytes << 30)


def test_limits_on_an_outer_control_group_are_respected(machine):
    (machine / "job/step/cpu.max").write_text("max 100000")
    (machine / "job/cpu.max").write_text("550000 100000")
    assert Resources().embedded_workers == 6
    (machine / "job/memory.max").write_text("2000000000")
    assert Resources().embedded_memory == 2e9
    assert Resources(processes=True).embedded_workers == 2
