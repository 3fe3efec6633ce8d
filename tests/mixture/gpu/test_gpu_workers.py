"""Finding GPUs, and giving them to workers, with a stand-in for nvidia-smi."""

import os

import pytest

from ebem_dist.engine.clusters import gpus
from ebem_dist.engine.clusters.local import embed
from ebem_dist.engine.resources import Resources
from ebem_dist.mixture import devices
from ebem_dist.mixture.devices import visible_gpus


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho GPU-a\necho GPU-b\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return tool


@pytest.mark.parametrize(
    ("allowed", "expected"),
    [(None, ["GPU-a", "GPU-b"]), ("", []), ("-1", []), ("3, 1", ["3", "1"]), ("2,-1,0", ["2"])],
)
def test_only_the_gpus_that_the_job_was_given_are_used(nvidia_smi, monkeypatch, allowed, expected):
    if allowed is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", allowed)
    assert visible_gpus() == expected
    assert gpus.needs_processes("cuda") == (len(expected) == 2)


@pytest.mark.parametrize(
    "script", ["#!/bin/sh\necho NVIDIA-SMI has failed\nexit 9\n", "#!/bin/sh\nexec sleep 600\n", ""]
)
def test_a_driver_that_does_not_answer_means_no_gpu(nvidia_smi, monkeypatch, script):
    nvidia_smi.write_text(script)
    monkeypatch.setattr(devices, "_DRIVER_SECONDS", 0.1)
    assert visible_gpus() == []


def test_a_cores_worker_fits_on_the_cpu_but_lets_a_network_see_the_gpus(nvidia_smi, monkeypatch):
    options = gpus.worker_options({"nthreads": 1}, 3, "auto")
    assert [one["nthreads"] for one in options] == [1] * 3
    assert devices._has_gpu.__wrapped__()
    for name, value in options[0]["env"].items():
        monkeypatch.setenv(name, value)
    assert not devices._has_gpu.__wrapped__()
    assert visible_gpus() == ["GPU-a", "GPU-b"]


def test_each_gpu_has_a_worker_and_they_share_the_threads(nvidia_smi):
    with embed(Resources(workers=3, processes=True, device="cuda")) as client:
        seen, threads = client.run(visible_gpus), client.nthreads()
    assert {(*seen[worker], threads[worker]) for worker in seen} == {("GPU-a", 2), ("GPU-b", 1)}
    assert "CUDA_VISIBLE_DEVICES" not in os.environ
