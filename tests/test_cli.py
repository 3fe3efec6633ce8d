"""The command line: help, job files, plans and the demo."""

import subprocess
import sys
from importlib.metadata import version

import pytest
from click.testing import CliRunner
from conftest import ebem
from PIL import Image

from ebem_dist import cli, open_store, segment
from ebem_dist.errors import UsageError
from ebem_dist.report.demo import SAMPLES, Demo


def invoke(*arguments, **options):
    words = list(map(str, arguments))
    return CliRunner().invoke(cli.cli, words, prog_name="ebem", catch_exceptions=False, **options)


def test_version():
    assert invoke("--version").output == f"ebem, version {version('ebem-dist')}\n"


@pytest.mark.parametrize("command", ["segment", "label", "fit", "run", "report", "export"])
def test_help_has_an_example(command):
    assert f"\n    ebem {command} " in invoke(command, "--help").output


def test_the_command_starts_without_heavy_imports():
    code = "import sys, ebem_dist.cli; print({'numpy', 'dask', 'zarr'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("seg", "segment"), ("segment --smo", "--smooth"), ("export a --format ov", "overlay")],
)
def test_completion(typed, offered):
    place = {"COMP_WORDS": f"ebem {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert invoke(env={"_EBEM_COMPLETE": "bash_complete"} | place).output == f"plain,{offered}\n"


def test_flags_override_a_job_file(tmp_path, monkeypatch):
    jobs, path = [], tmp_path / "job.toml"
    monkeypatch.setattr(cli.jobs, "execute", lambda job, options: jobs.append(job))
    path.write_text(
        'command = "segment"\ninputs = "a"\noutput = "a.zarr"\n'
        "k = 3\nseed = 5\nsmooth = true\nstrength = 2"
    )
    invoke("run", path)
    invoke("run", path, "b", "-o", "b.zarr", "-k", 4, "--no-smooth", "--group", "x=1", "y=2,3")
    assert [(job.inputs, job.output, job.given) for job in jobs] == [
        (("a",), "a.zarr", {"k": 3, "seed": 5, "smooth": True, "strength": 2}),
        (("b",), "b.zarr", {"k": 4, "seed": 5, "smooth": False, "group": ("x=1", "y=2,3")}),
    ]


def test_a_mistyped_key_is_wrong_usage(tmp_path):
    (path := tmp_path / "job.toml").write_text("per_imgae = true")
    result = ebem("run", path)
    assert result.returncode == 2
    assert result.stderr == (
        f"Error: {path}: There is no setting 'per_imgae'. Did you mean 'per_image'?\n"
    )


def test_a_dry_run_prints_the_plan_and_writes_nothing(photos, out):
    (photos / "broken.png").write_text("no image")
    plan = ebem("segment", photos, "-o", out, "--dry-run").stdout
    for part in ("7 to do, 1 unusable", "broken.png: ", "Pixels: 18,432", "Shards: 1", "Memory: "):
        assert part in plan
    assert not out.exists()


def test_an_export_that_partly_fails_says_so(photos, out, tmp_path, client):
    segment(photos, out, client=client)
    (photos / "3.png").unlink()
    result = invoke("export", out, "-o", tmp_path / "pictures", "--format", "overlay")
    assert result.exit_code == 3
    assert "Exported 5 " in result.output
    assert "3.png: the original is no longer" in result.output


def test_the_demo(tmp_path):
    result = ebem("demo", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    folder = tmp_path / "ebem-demo"
    assert open_store(folder / "demo.zarr").names == list(SAMPLES)
    assert Image.open(folder / "demo.png").width > 900
    assert all(name in (folder / "report.html").read_text() for name in SAMPLES)
    Demo(folder)  # Its own files are no obstacle to a second run.


@pytest.mark.parametrize("name", ["demo.png", "report.html", "images/ihc.png"])
def test_the_demo_leaves_a_users_file_alone(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(UsageError, match="left alone"):
        invoke("demo", "-o", tmp_path)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]
