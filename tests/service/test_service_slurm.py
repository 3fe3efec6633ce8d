"""Runs on a real Slurm, from the files in cluster_configs/."""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from conftest import ebem
from runs import CONFIGS, Gate, assert_true_labels, finish, listeners, running, until

pytestmark = pytest.mark.service


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch, tmp_path):
    assert "SLURM_CONF" in os.environ, "run these through .ci/services"
    monkeypatch.setenv("DASK_JOBQUEUE__SLURM__INTERFACE", "lo")
    monkeypatch.chdir(tmp_path)
    yield
    try:
        until(lambda: not slurm("squeue", "-h"), 30)
    finally:
        slurm("scancel", "--me")
    assert not list(tmp_path.glob(".dask-jobqueue*"))


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def changed(tmp_path, line):
    (path := tmp_path / "slurm.yaml").write_text((CONFIGS / "slurm.yaml").read_text() + line)
    return path


def test_shipped_config_runs_over_tls(photos, out, tmp_path, monkeypatch):
    gate = Gate(tmp_path, monkeypatch)
    with running("segment", photos, "-o", out, "--cluster", CONFIGS / "slurm.yaml") as process:
        worker = gate.wait(process)
        assert len(slurm("squeue", "-ho", "%i")) == 8
        assert listeners(process.pid, worker) == {"127.0.0.1"}
        [address] = [word for word in psutil.Process(worker).parent().cmdline() if "://1" in word]
        assert address.startswith("tls://")
        with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as plain:
            plain.sendall(b"no TLS here\n")
            with suppress(ConnectionResetError):
                assert b"compression" not in plain.recv(4096)  # Dask's greeting over TCP.
        assert {key.stat().st_mode & 0o77 for key in tmp_path.glob(".dask-jobqueue*")} == {0}
        gate.open()
        finish(process)
    assert_true_labels(out)


def test_job_that_reaches_its_walltime_is_replaced(photos, out, tmp_path, monkeypatch):
    gate, config = Gate(tmp_path, monkeypatch), CONFIGS / "slurm.yaml"
    with running("segment", photos, "-o", out, "--cluster", config, "--workers", 2) as process:
        worker = gate.wait(process)
        [job] = slurm("squeue", "-ho", "%i")
        slurm("scontrol", "update", f"JobId={job}", "EndTime=now")
        until(lambda: not psutil.pid_exists(worker))
        gate.open()
        finish(process)
    assert "JobState=TIMEOUT" in slurm("scontrol", "show", "job", job)
    assert_true_labels(out)


def test_jobs_that_never_start_end_in_an_error(photos, out, tmp_path):
    config = changed(tmp_path, "job_extra_directives: [--hold]")
    done = ebem("segment", photos, "-o", out, "--cluster", config, "--worker-timeout", 2)
    assert (done.returncode, "no worker for 2 s" in done.stderr) == (1, True), done.stderr
    assert "Traceback" not in done.stderr


def test_refused_job_is_reported_in_slurms_words(photos, out, tmp_path):
    config = changed(tmp_path, "queue: nowhere")
    done = ebem("segment", photos, "-o", out, "--cluster", config)
    assert done.returncode == 1
    assert str(config) in done.stderr and "nvalid partition" in done.stderr
    assert "Traceback" not in done.stderr


def test_sbatch_script_keeps_to_its_allocation(photos, out, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    submit = ("sbatch", "--wait", "--cpus-per-task=1", "--mem=1G", CONFIGS / "segment.sbatch")
    slurm(*submit, photos, "-o", out, "--dry-run")
    [log] = tmp_path.glob("ebem-*.log")
    assert "for 1 workers; data are kept within 1.00 GiB" in log.read_text()
    slurm(*submit, photos, "-o", out)
    assert_true_labels(out)
