"""The cache of compiled kernels can be full, damaged or raced for without harm."""

import runpy

import pytest

from ebem_dist import fs

SOURCE = "from ebem_dist.accelerate import kernel\n@kernel\ndef half(x):\n    return x / 2\n"


@pytest.fixture
def half(tmp_path):
    """Each call gives the kernel as a new process would have it."""
    (tmp_path / "module.py").write_text(SOURCE)
    return lambda: runpy.run_path(str(tmp_path / "module.py"), run_name=__name__)["half"]


def hits(function, *values):
    assert [function(value) for value in values] == [value / 2 for value in values]
    return sum(function.stats.cache_hits.values())


def test_files_that_are_cut_off_or_swapped_are_compiled_again(half, tmp_path):
    assert (hits(half(), 3, 1j), hits(half(), 3, 1j)) == (0, 2)
    first, second = tmp_path.rglob("*.nbc")
    data = first.read_bytes()
    first.write_bytes(data[:-9])
    second.write_bytes(data)
    assert (hits(half(), 3, 1j), hits(half(), 3, 1j)) == (0, 2)


def test_a_full_disk_is_no_obstacle(half, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(fs, "write", full)
    assert hits(half(), 3) == 0
