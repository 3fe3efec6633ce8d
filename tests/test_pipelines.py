"""Each job file in pipelines/ runs as it is, and job files are read strictly."""

import os
import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from conftest import picture
from naive import blobs
from PIL import Image
from sklearn.metrics import adjusted_rand_score

from ebem_dist import open_store
from ebem_dist.engine.monitor.progress import Progress
from ebem_dist.errors import UsageError
from ebem_dist.jobs.job import Job
from ebem_dist.jobs.run import run
from ebem_dist.settings import checked

PIPELINES = sorted((Path(__file__).parent.parent / "pipelines").iterdir())
START = 'command = "segment"\ninputs = ["photos"]\noutput = "out.zarr"\n'


def drawn(colours, noise=5):
    def write(place):
        image, truth = picture(0, (24, 32), np.array(colours), 0)
        image, truth = (array.repeat(3, 0).repeat(3, 1) for array in (image, truth))
        image = image + np.random.default_rng(0).normal(0, noise, image.shape)
        Image.fromarray(image.clip(0, 255).astype(np.uint8)).save(place / "a.png")
        os.utime(place / "a.png", (0, 0))
        return truth

    return write


def halves(place):
    truth = np.indices((48, 64))[1] // 32
    Image.fromarray(np.uint8([[200, 40, 40], [40, 90, 200]])[truth]).save(place / "a.png")
    return truth


def slices(place):
    volume, truth = picture(0, (16, 32, 32), np.array([[30], [90], [150], [220]]))
    for z, plane in enumerate(volume):
        tifffile.imwrite(place / f"{z}.tif", plane[..., 0])
    return truth


def bands(place):
    image, truth = picture(0, colours=np.random.default_rng(0).integers(30, 220, (4, 6)))
    for band in range(6):
        tifffile.imwrite(place / f"scene_B{band + 1}.TIF", image[..., band] * np.uint16(100))
    return truth


def woven(place):
    y, x = np.indices((256, 256))
    truth = x // 128
    grey = (
        128
        + 40 * np.sin(1.3 * np.where(truth, x, y))
        + np.random.default_rng(0).normal(0, 8, x.shape)
    )
    Image.fromarray(grey.astype(np.uint8)).save(place / "a.png")
    return truth


def with_mask(place):
    truth = halves(place)
    Path("masks").mkdir()
    Image.fromarray(truth.astype(np.uint8) + 1).save("masks/a.png")
    return truth


def cube(place):
    image, truth = picture(0, colours=np.random.default_rng(0).integers(30, 220, (4, 40)))
    tifffile.imwrite(place / "a.tif", image, photometric="minisblack", planarconfig="contig")
    return truth


def scan(place):
    volume, truth = picture(0, (16, 32, 32), np.array([[50], [110], [170]]))
    tifffile.imwrite(place / "a.tif", volume[..., 0], metadata={"axes": "ZYX"})
    return truth


def table(place):
    rows, truth = blobs(0, 600, [[0, 0], [12, 0], [0, 12]])
    pd.DataFrame(rows, columns=["x", "y"]).to_csv(place, index=False)
    return truth


INPUTS = {
    "photographs": drawn([[40, 40, 90], [200, 60, 50], [90, 200, 110]]),
    "regions": halves,
    "histology": drawn([[243, 243, 243], [225, 130, 170], [80, 40, 120]], 2),
    "micro-ct": slices,
    "satellite": bands,
    "plants": drawn([[90, 75, 60], [50, 160, 50]]),
    "points": table,
    "textures": woven,
    "micrographs": drawn([[90] * 3, [130] * 3]),
    "trained": with_mask,
    "hyperspectral": cube,
    "brains": scan,
    "nightly": drawn([[40, 40, 90], [200, 60, 50]]),
}


# That of scenes downloads a network, so test_feature_jobs.py runs it with a tiny one.
@pytest.mark.parametrize(
    "path", [p for p in PIPELINES if p.stem != "scenes"], ids=lambda path: path.stem
)
def test_a_pipeline_finds_what_was_drawn(path, tmp_path, monkeypatch, client):
    monkeypatch.chdir(tmp_path)
    job = Job.load(path, {})
    [place] = map(Path, job.inputs)
    if not place.suffix:
        place.mkdir()
    truth = INPUTS[path.stem](place)
    run(job, Progress(False), client)
    labels = np.ravel(open_store(job.output).labels()[...])
    assert adjusted_rand_score(truth.ravel(), labels) > 0.95


@pytest.mark.parametrize("path", PIPELINES, ids=lambda path: path.stem)
def test_a_pipelines_suggestions_are_settings(path):
    suggested = tomllib.loads("\n".join(re.findall(r"^# (\w+ = .*)", path.read_text(), re.M)))
    assert checked(suggested).keys() == suggested.keys()


def test_a_job_file_as_windows_saves_it(tmp_path):
    text = START.replace("segment", "Segment") + 'min-region = 9\nfeatures = "Lab"\n'
    text += "masks = 'C:\\new'\n[group]\npore = [1, 2]\ngrain = 3\n"
    (tmp_path / "job.toml").write_text(text, "utf-8-sig", newline="\r\n")
    assert Job.load(tmp_path / "job.toml", {}).given == {
        "features": "lab",
        "masks": "C:\\new",
        "group": ("pore=1,2", "grain=3"),
        "min_region": 9,
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (START + "smoth = true", "no setting 'smoth'. Did you mean 'smooth'"),
        (START + 'smooth = "yes"', "Give true or false"),
        (START + "k = 0", "at least 1"),
        (START + "per-image = true\nper_image = false", "per_image twice"),
        (START + "features = lab", "line 4.* in 'features = lab'"),
        (START + 'masks = "C:\\Users"', "single quotes"),
        (START + 'masks = "C:\\new"', "control character.*single quotes"),
        (START.replace("segment", "cut"), "The command is 'cut'"),
        (START.replace("out.zarr", ""), "needs the lines"),
        (START + "# \xe9", "not UTF-8"),
        ("", "no command"),
    ],
)
def test_a_faulty_job_file_is_explained(tmp_path, text, message):
    (tmp_path / "job.toml").write_text(text, "latin-1")
    with pytest.raises(UsageError, match=f"job.toml: .*{message}"):
        Job.load(tmp_path / "job.toml", {})
