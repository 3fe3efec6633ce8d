"""The Python functions work in a child interpreter."""

import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from runs import Gate, assert_true_labels, until

from ebem_dist import EbemError, open_store, segment
from ebem_dist.engine.child import call_in_child


def crash_once(mark):
    if not mark.exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGSEGV)
    return "went on"


def test_a_crash_is_outlived_once(tmp_path):
    assert call_in_child(crash_once, tmp_path / "crashed") == "went on"
    with pytest.raises(EbemError, match="twice by SIGABRT"):
        call_in_child(os.abort)


def test_a_child_is_used_again_in_the_callers_folder_and_environment(tmp_path, monkeypatch):
    first = call_in_child(os.getpid)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EBEM_TEST_WORD", "new")
    assert (call_in_child(Path.cwd), call_in_child(os.getenv, "EBEM_TEST_WORD")) == (
        tmp_path,
        "new",
    )
    assert call_in_child(os.getpid) == first != os.getpid()


def test_the_caller_imports_neither_dask_nor_numba(photos, out):
    call = f"import sys, ebem_dist; ebem_dist.segment({str(photos)!r}, {str(out)!r}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", call], text=True).split()
    assert {"ebem_dist.api", "distributed", "numba"}.intersection(modules) == {"ebem_dist.api"}


def test_errors_and_log_lines_reach_the_caller(photos, out, caplog):
    with caplog.at_level(logging.INFO, "ebem"):
        segment(photos, out)
    assert "Labelling 6 images" in caplog.messages
    with pytest.raises(EbemError, match="-k differs"):
        segment(photos, out, k=2)


def test_a_script_with_no_main_guard_gets_processes_and_takes_ctrl_c(
    photos, out, tmp_path, monkeypatch
):
    gate, script = Gate(tmp_path, monkeypatch, firm=False), tmp_path / "script.py"
    script.write_text(
        f"from ebem_dist import segment\nprint('once', flush=True)\n"
        f"segment({str(photos)!r}, {str(out)!r}, processes=True, workers=1)"
    )
    with subprocess.Popen(
        [sys.executable, script], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        gate.wait(process)
        process.send_signal(signal.SIGINT)
        printed, errors = process.communicate(timeout=120)
    assert (printed, errors.splitlines()[-1]) == ("once\n", "KeyboardInterrupt")
    assert open_store(out).runs[-1]["error"] == "KeyboardInterrupt"
    until(lambda: not list(out.glob("leases/[0-9]*")))
    gate.open()
    segment(photos, out)
    assert_true_labels(out)
