"""A really full disk and a really read-only install, in a mount namespace of the test's own."""

import subprocess
import sys
from pathlib import Path

import pytest
from conftest import write_photos
from runs import assert_true_labels

import ebem_dist

pytestmark = pytest.mark.service


def isolated(script, *arguments):
    """In the script, `ebem` is the command and $1, $2... are the arguments."""
    prelude = f'set -e; ebem() {{ "{sys.executable}" -m ebem_dist "$@"; }}\n'
    command = ["unshare", "--mount", "bash", "-c", prelude + script, "-", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stderr


def test_run_on_a_full_disk_fails_plainly_and_is_finished_later(out, tmp_path):
    script = """
        mkdir "$2"; mount -t tmpfs -o size=400k tmpfs "$2"
        ebem segment "$1" -o "$2/out.zarr" && exit 9 || [ $? = 1 ]
        mount -o remount,size=16m "$2"
        ebem segment "$1" -o "$2/out.zarr"
        cp -r "$2/out.zarr" "$3"
    """
    errors = isolated(script, write_photos(tmp_path / "photos", 40), tmp_path / "disk", out)
    assert "Labelling" in errors.partition("No space left on device")[0]
    assert "No space left on device" in errors
    assert_true_labels(out, range(40))


def test_read_only_install_and_home(photos, out, tmp_path):
    script = """
        export HOME=$3; mkdir "$HOME"; unset NUMBA_CACHE_DIR XDG_CACHE_HOME
        for folder in "$3" "$4" "$5"; do mount --bind -o ro "$folder" "$folder"; done
        cd "$HOME"; touch probe 2>/dev/null && exit 9
        ebem segment "$1" -o "$2"
    """
    isolated(script, photos, out, tmp_path / "home", Path(ebem_dist.__file__).parent, sys.prefix)
    assert_true_labels(out)
