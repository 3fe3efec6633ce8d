"""The main job, from Python and from the command line."""

import json

import naive
import numpy as np
import pytest
import yaozarrs
import zarr
from conftest import COLOURS, ebem, picture, write_photos
from numpy.testing import assert_allclose, assert_array_equal
from ome_zarr_models.v05 import Image as OmeImage
from ome_zarr_models.v05 import ImageLabel
from PIL import Image
from skimage import data

from ebem_dist import EbemError, fit, open_store, segment


@pytest.fixture
def natural(tmp_path):
    folder = tmp_path / "natural"
    folder.mkdir()
    for name in ("astronaut", "coffee", "chelsea"):
        Image.fromarray(getattr(data, name)()).save(folder / f"{name}.jpg")
    return folder


def test_finds_the_colours_and_labels_every_pixel(photos, out, client):
    store = segment(photos, out, client=client)
    assert store.names == [f"{seed}.png" for seed in range(6)]
    assert_allclose(store.model.means_, COLOURS, atol=0.5)
    for seed in range(6):
        assert_array_equal(store.labels(f"{seed}.png"), picture(seed)[1] + 1)
    rows = store.table[store.table.name == "0.png"]
    assert rows.pixels.tolist() == np.bincount(picture(0)[1].ravel()).tolist()
    assert rows.fraction.sum() == pytest.approx(1)
    plain = zarr.open_group(out, mode="r")
    generation = plain[plain.attrs["ebem"]["current"]]
    assert_array_equal(generation["model/means"], store.model.means_)
    assert_array_equal(generation["images/0.png/0"], store.labels("0.png"))


@pytest.mark.parametrize("features", ["rgb", "lab", "chromaticity", "he"])
def test_stored_labels_equal_a_direct_computation(natural, out, client, features):
    store = segment(natural, out, client=client, features=features, confidence=True)
    model, spec = store.model, store.fitted().features
    assert 1 < model.n_components_ <= 16
    for name in store.names:
        x = spec.convert(np.asarray(Image.open(natural / name)).reshape(-1, 3))
        joint = naive.log_joint(x.astype(float), model.weights_, model.means_, model.covariances_)
        assert_array_equal(np.ravel(store.labels(name)), joint.argmax(axis=1) + 1)
        surest = np.exp(joint.max(axis=1) - np.logaddexp.reduce(joint, axis=1))
        assert_allclose(np.ravel(store.layer("confidence", name)), 255 * surest, atol=0.51)


def test_workers_do_not_change_the_result(natural, tmp_path):
    ways = [["--workers", 1], ["--workers", 2, "--no-processes"], ["--workers", 2, "--processes"]]
    stores = []
    for index, way in enumerate(ways):
        done = ebem("segment", natural, "-o", tmp_path / f"{index}.zarr", *way)
        assert done.returncode == 0, done.stderr
        assert "Dashboard: http://127.0.0.1:" in done.stderr
        stores.append(open_store(tmp_path / f"{index}.zarr"))
    for other in stores[1:]:
        assert_array_equal(other.model.covariances_, stores[0].model.covariances_)
        for name in stores[0].names:
            assert_array_equal(other.labels(name), stores[0].labels(name))


@pytest.mark.parametrize(
    "options", [{}, {"per_image": True}, {"regions": True}, {"with_pixels": True}], ids=str
)
def test_label_images_are_valid_ome_zarr(photos, out, client, options):
    Image.fromarray(picture(9, (1100, 90))[0]).save(photos / "tall.png")
    store = segment(photos, out, client=client, **options)
    for name in ("0.png", "tall.png"):
        yaozarrs.validate_zarr_store(store.location(name))
        group = zarr.open_group(store.location(name), mode="r")
        if "with_pixels" in options:
            OmeImage.from_zarr(group)
            assert_array_equal(np.moveaxis(group["0"], 0, -1), Image.open(photos / name))
            group = group["labels/segmentation"]
        ImageLabel.from_zarr(group)


def test_per_image_models(photos, out, client):
    Image.fromarray(picture(0, colours=COLOURS[:2])[0]).save(photos / "two.png")
    store = segment(photos, out, client=client, per_image=True)
    assert [store.model_of(name).n_components_ for name in ("0.png", "two.png")] == [4, 2]
    assert_array_equal(store.labels("two.png"), picture(0, colours=COLOURS[:2])[1] + 1)
    with pytest.raises(EbemError, match="model_of"):
        store.model  # noqa: B018


def test_a_model_fitted_apart_is_applied_unchanged(photos, tmp_path, out, client):
    fitted = fit(photos, tmp_path / "model.zarr", client=client, k=3)
    assert (fitted.names, fitted.model.n_components_) == ([], 3)
    others = write_photos(tmp_path / "others", 2, first=10)
    store = segment(others, out, client=client, model=tmp_path / "model.zarr")
    assert_array_equal(store.model.means_, fitted.model.means_)
    expected = fitted.model.predict(picture(10)[0].reshape(-1, 3)) + 1
    assert_array_equal(np.ravel(store.labels("10.png")), expected)


def test_regrouping_keeps_the_model(photos, out, client):
    means = segment(photos, out, client=client).model.means_
    store = segment(photos, out, client=client, group={"dark": [1, 2], "green": 3})
    assert_array_equal(store.model.means_, means)
    assert [label.name for label in store.legend()] == ["dark", "green", "component 4"]
    assert_array_equal(store.labels("0.png"), np.array([1, 1, 2, 3])[picture(0)[1]])
    assert set(np.unique(segment(photos, out, client=client, group=2).labels("0.png"))) == {1, 2}
    with pytest.raises(EbemError, match="component 9"):
        segment(photos, out, client=client, group="x=9")
    assert len(open_store(out).legend()) == 2


def test_bad_files_are_listed_and_the_rest_finishes(photos, out):
    Image.fromarray(picture(0, (200, 200))[0]).save(photos / "cut.jpg")
    (photos / "cut.jpg").write_bytes((photos / "cut.jpg").read_bytes()[:2000])
    (photos / "void.png").touch()
    done = ebem("segment", photos, "-o", out)
    assert done.returncode == 3
    assert "K = 4" in done.stdout
    assert "6 done, 2 failed" in done.stdout
    assert "void.png: the file is empty" in done.stdout
    facts = json.loads(ebem("info", out, "--json").stdout)
    assert (facts["k"], list(facts["failures"])) == (4, ["cut.jpg", "void.png"])
    assert "cut off" in facts["failures"]["cut.jpg"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["empty", "-o", "out.zarr"], 1, "no images in"),
        (["absent", "-o", "out.zarr"], 1, "does not exist"),
        (["photos", "-o", "photos"], 2, "not an ebem store"),
        (["photos", "-o", "photos/0.png"], 2, "not an ebem store"),
        (["photos", "-o", "out.zarr", "-k", "0"], 2, "at least 1"),
        (["photos", "-o", "out.zarr", "--model", "empty"], 2, "no ebem store"),
    ],
)
def test_mistakes_get_one_line_and_change_nothing(photos, tmp_path, arguments, status, words):
    (tmp_path / "empty").mkdir()
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    done = ebem("segment", *arguments, cwd=tmp_path)
    [line] = done.stderr.splitlines()
    assert (done.returncode, words in line) == (status, True), line
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"smoth": True}, "Did you mean 'smooth'"),
        ({"per_image": "yes"}, "true or false"),
        ({"columns": "x"}, "is for points"),
        ({"regions": True, "smooth": True}, "exclude each other"),
        ({"group": "many"}, "Give auto"),
        ({"channels": "cyan"}, "red, green, blue"),
    ],
)
def test_wrong_settings_are_explained(photos, out, client, settings, words):
    with pytest.raises(EbemError, match=words):
        segment(photos, out, client=client, **settings)
