"""Images that break other tools, through the whole job."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from conftest import COLOURS, picture
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from ebem_dist import segment
from ebem_dist.jobs.images import inputs as image_inputs

pytestmark = pytest.mark.filterwarnings("ignore:.*inputs failed")
RGB, TRUTH = picture(0, (96, 128))


@pytest.fixture
def run(tmp_path, client):
    """Segment a new folder of images, given as arrays or bytes by name."""
    runs = iter(range(100))

    def run(images, tiff=None, **settings):
        folder = tmp_path / f"images{(number := next(runs))}"
        for name, values in images.items():
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(values, bytes):
                path.write_bytes(values)
            elif name.endswith(".tif"):
                tifffile.imwrite(path, values, **tiff or {})
            else:
                path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(values)))
        return segment(folder, tmp_path / f"{number}.zarr", client=client, **settings)

    return run


def test_redundant_channels_change_nothing(run):
    ramp = np.tile(np.linspace(0, 1, 200, dtype=np.float32) ** 2, (50, 1))
    three = run({"a.tif": np.dstack([ramp] * 3)}, {"photometric": "rgb"})
    assert_array_equal(three.labels("a.tif"), run({"a.tif": ramp}).labels("a.tif"))
    twins = run({"a.png": RGB[..., [0, 1, 0]]})
    assert_array_equal(twins.labels("a.png"), run({"a.png": RGB}, channels="1,2").labels("a.png"))


@pytest.mark.parametrize(
    "options", [{}, {"k": 3}, {"per_image": True}, {"smooth": True, "group": "auto"}], ids=str
)
@pytest.mark.parametrize("shape", [(1, 1, 3), (40, 40, 3)])
def test_one_colour_is_one_component(run, shape, options):
    store = run({"a.png": np.full(shape, 255, np.uint8)}, **options)
    assert_allclose(store.model_of("a.png").means_, [[255] * 3])
    assert (store.labels("a.png")[:] == 1).all()


@pytest.mark.parametrize("per_image", [False, True])
def test_a_bright_patch_on_black(run, per_image):
    image = np.zeros((200, 200), np.uint8)
    image[50:58, 50:58] = 200
    assert_array_equal(run({"a.png": image}, per_image=per_image).labels("a.png"), 1 + (image > 0))


@pytest.mark.parametrize("level", [0, 255])
def test_clipped_pixels_do_not_distort_the_rest(run, level):
    image = picture(0, (200, 200), np.array([[80], [160]]))[0][..., 0]
    image[:50] = level
    assert_allclose(run({"a.png": image}).model.means_[:, 0], sorted([80, 160, level]), atol=0.3)


def test_a_colour_has_one_label_in_any_image_and_under_any_seed(run):
    a = np.where(TRUTH[..., None] == 0, (255, 0, 0), (0, 255, 0)).astype(np.uint8)
    images = {"a.png": a, "b.png": a[..., [1, 0, 2]]}
    for options in ({}, {"seed": 5}, {"per_image": True}):
        store = run(images, **options)
        assert_array_equal(store.labels("a.png"), 2 - (TRUTH == 0))
        assert_array_equal(store.labels("b.png"), 1 + (TRUTH == 0))


@pytest.mark.parametrize("how", ["alpha", "nan", "infinity", "tag", "option", "mask"])
@pytest.mark.parametrize("smooth", [False, True])
def test_pixels_without_data_get_label_0_and_are_not_fitted(run, tmp_path, how, smooth):
    valid = np.ones(TRUTH.shape, bool)
    valid[:40] = False
    name, tiff, settings = "a.tif", {"photometric": "rgb"}, {"smooth": smooth}
    filler = {"nan": np.nan, "infinity": np.inf}.get(how, 3)
    image = np.where(valid[..., None], RGB, filler).astype(np.uint8 if filler == 3 else np.float32)
    if how == "alpha":
        name, image = "a.png", np.dstack([image, valid * np.uint8(255)])
    elif how == "tag":
        tiff["extratags"] = [(42113, "s", 0, "3", True)]
    elif how == "option":
        settings["nodata"] = 3
    elif how == "mask":
        (tmp_path / "masks").mkdir()
        Image.fromarray(valid).save(tmp_path / "masks" / "a_mask.png")
        settings["masks"] = tmp_path / "masks"
    store = run({name: image}, tiff, **settings)
    assert_array_equal(store.labels(name), (TRUTH + 1) * valid)
    assert store.records[name].counts[0] == (~valid).sum()


@pytest.mark.parametrize("options", [{}, {"per_image": True}, {"regions": True}], ids=str)
def test_a_wholly_masked_image_is_empty(run, options):
    store = run({"a.png": RGB, "void.png": np.zeros((9, 9, 4), np.uint8)}, **options)
    assert (store.names, store.records["void.png"].status) == (["a.png"], "empty")


def test_tile_padding_never_enters_the_model(run):
    image, truth = picture(0, (300, 300))
    store = run({"a.tif": image}, {"tile": (256, 256)})
    assert_array_equal(store.labels("a.tif"), truth + 1)


def test_clutter_and_awkward_names(photos, client):
    for junk in (".DS_Store", "._0.png", "Thumbs.db", "notes.txt"):
        (photos / junk).write_text("junk")
    names = [
        "a.jpg",
        "a.png",
        "IMG.JPG",
        "é ü.png",
        "zarr.json/x.png",
        "c..png",
        "__d.png",
        "e" * 250 + ".png",
    ]
    for name in names:
        (photos / name).parent.mkdir(exist_ok=True)
        Image.fromarray(RGB).save(photos / name, "PNG")
    (photos / "loop").symlink_to(photos)
    for _ in range(2):
        store = segment(photos, photos / "out.zarr", client=client, with_pixels=True)
    assert set(store.records) == {*names, *(f"{seed}.png" for seed in range(6))}
    locations = {store.location(name) for name in store.names}
    assert len(locations) == 14
    assert all(place.rpartition("/")[0] == f"{photos}/out.zarr/g1/overlays" for place in locations)


def test_a_header_past_the_limit_is_refused(run):
    png = bytearray(imagecodecs.png_encode(RGB))
    png[16:24] = struct.pack(">II", 100_000, 100_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    assert "limit is 500,000,000" in run({"a.png": RGB, "b.png": bytes(png)}).failures["b.png"]


def test_lossless_encodings_give_identical_labels(run, tmp_path):
    deep = RGB.astype(np.uint16) * 257
    images = {
        "a.png": RGB,
        "deep.png": deep,
        "alpha.png": np.dstack([RGB, np.full(TRUTH.shape, 255, np.uint8)]),
        "a.tif": RGB,
        "planar.tiff": imagecodecs.tiff_encode(
            np.moveaxis(deep, -1, 0), photometric="rgb", planarconfig="separate"
        ),
        "a.webp": bytes(imagecodecs.webp_encode(RGB, lossless=True)),
        "a.jp2": imagecodecs.jpeg2k_encode(RGB, reversible=True),
        "a.bmp": bytes(imagecodecs.bmp_encode(RGB)),
    }
    model = run({"a.png": RGB}, k=9)
    for store in (run(images, model=tmp_path / "0.zarr"), run(images, k=9)):
        assert len(store.names) == len(images), store.failures
        for name in images:
            assert_array_equal(store.labels(name), store.labels("a.png"))
    assert model.fitted().features.dtype == "uint8"
    assert store.fitted().features.dtype == "uint16"


def test_mixed_collections(run, tmp_path):
    grey = RGB[..., 1]
    images = {"a.png": RGB, "b.png": RGB, "grey.png": grey, "as-rgb.png": np.dstack([grey] * 3)}
    images |= {"12-bit.png": RGB.astype(np.uint16) * 16, "float.tif": RGB.astype(np.float32) / 255}
    store = run(images, {"photometric": "rgb"})
    assert_array_equal(store.labels("grey.png"), store.labels("as-rgb.png"))
    assert list(store.failures) == ["12-bit.png", "float.tif"]
    assert all("how one maps to the other" in cause for cause in store.failures.values())
    run({"grey.png": grey})
    refused = run({"a.png": RGB, "grey.png": grey}, model=tmp_path / "1.zarr").failures
    assert list(refused) == ["a.png"]
    assert "3 channels and the model is made for 1" in refused["a.png"]


def test_low_bits_of_deep_images_are_kept(run):
    image = (30_000 + 40 * TRUTH + np.random.default_rng(0).normal(0, 3, TRUTH.shape)).astype(
        np.uint16
    )
    assert_array_equal(run({"a.png": image}).labels("a.png"), TRUTH + 1)


def test_bands_in_files_and_physical_areas(run):
    tags = [(33550, "d", 3, (30, 30, 0)), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0))]
    tags += [(34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32618))]
    bands = {f"scene_B{n + 1}.tif": RGB[..., n] * np.uint16(9) for n in range(3)}
    store = run(bands, {"extratags": tags}, stack="bands")
    assert_array_equal(store.labels("scene"), TRUTH + 1)
    assert store.notes("scene")["georeference"]["crs"] == "EPSG:32618"
    assert (store.table.area == 900 * store.table.pixels).all()
    assert set(store.table.unit) == {"meter^2"}


@pytest.mark.parametrize(
    "options", [{}, {"smooth": True, "min_region": 6}, {"per_image": True, "k": 2}], ids=str
)
@pytest.mark.parametrize(
    ("axes", "shape"), [("YX", (300, 1100)), ("ZYX", (20, 70, 130)), ("TZYX", (2, 3, 70, 130))]
)
def test_windows_leave_no_trace(run, monkeypatch, axes, shape, options):
    image = picture(0, shape, np.array([[80], [120]]), noise=15)[0][..., 0]
    tiff = {"tile": (64, 64), "metadata": {"axes": axes}, "photometric": "minisblack"}
    whole = run({"a.tif": image}, tiff, unexplained="k" not in options, **options)
    monkeypatch.setattr(image_inputs, "WINDOW_VALUES", 3 * 128 * 128)
    cut = run({"a.tif": image}, tiff, unexplained="k" not in options, **options)
    assert cut.labels("a.tif").nchunks > whole.labels("a.tif").nchunks == 1
    assert_array_equal(cut.labels("a.tif"), whole.labels("a.tif"))
    assert cut.records["a.tif"].counts == whole.records["a.tif"].counts
    if "k" not in options:
        assert_array_equal(cut.layer("unexplained", "a.tif"), whole.layer("unexplained", "a.tif"))


def test_each_window_is_one_chunk_and_a_pyramid_holds_only_the_labels(run, monkeypatch, tmp_path):
    run({"all.png": picture(0, (99, 99), np.arange(20, 250, 50)[:, None])[0][..., 0]})
    monkeypatch.setattr(image_inputs, "WINDOW_VALUES", 3 * 192 * 192)
    image = np.where(picture(1, (130, 2100))[1] < 2, 20, 220).astype(np.uint8)
    store = run({"a.tif": image}, {"tile": (48, 48)}, model=tmp_path / "0.zarr")
    levels = zarr.open_group(store.location("a.tif"), mode="r")
    assert sorted(levels.array_keys()) == ["0", "1", "2"]
    for level in range(3):
        assert levels[str(level)].nchunks == 11
        assert_array_equal(
            levels[str(level)], np.where(image == 20, 1, 5)[:: 2**level, :: 2**level]
        )


@pytest.mark.parametrize("kind", ["index", "colour", "scribbles"])
def test_classes_from_masks(run, tmp_path, kind):
    classes = np.array([0, 1, 0, 2], np.uint8)[TRUTH]
    mask = {
        "index": classes,
        "colour": (COLOURS[classes]).astype(np.uint8),
        "scribbles": classes + 1,
    }[kind]
    if kind == "scribbles":
        mask[np.arange(96) % 8 > 0] = 0
    (tmp_path / "masks").mkdir()
    Image.fromarray(mask).save(tmp_path / "masks" / "a.png")
    other, truth = picture(1)
    naming = {"rock": {"index": 0, "colour": "#28285a", "scribbles": 1}[kind]}
    store = run({"a.png": RGB, "b.png": other}, train_masks=tmp_path / "masks", class_names=naming)
    numbers = [1, 3, 1, 2] if kind == "colour" else [1, 2, 1, 3]
    assert_array_equal(store.labels("b.png"), np.array(numbers)[truth])
    assert store.legend()[0].name == "rock"
    assert len(store.legend()[0].components) == 2
