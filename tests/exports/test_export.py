"""Exported files hold what the store holds, and replace nothing of the user's."""

import csv

import numpy as np
import pandas as pd
import pytest
import rasterio
import tifffile
from conftest import COLOURS, picture, write_photos
from naive import blobs
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from ebem_dist import export, fit, label, segment
from ebem_dist.errors import UsageError
from ebem_dist.exports import images as export_images
from ebem_dist.exports.run import Incomplete


@pytest.fixture(scope="module")
def store(tmp_path_factory, client):
    folder = tmp_path_factory.mktemp("export")
    return segment(write_photos(folder / "photos", 2), folder / "out.zarr", client=client)


@pytest.mark.parametrize("layout", ["ome", "packed"])
@pytest.mark.parametrize("per_image", [False, True])
def test_exported_labels_equal_the_stored_ones(tmp_path, out, client, layout, per_image):
    photos = write_photos(tmp_path / "photos", 2)
    (photos / "deep").mkdir()
    Image.fromarray(picture(7, (33, 21))[0]).save(photos / "deep/0.tif")
    store = segment(photos, out, client=client, layout=layout, per_image=per_image)
    assert store.names == ["0.png", "1.png", "deep/0.tif"]
    for format, suffix, read in (("png", "png", Image.open), ("tiff", "tif", tifffile.imread)):
        files = export(out, tmp_path / format, format)
        assert files == [tmp_path / format / f"{name}.labels.{suffix}" for name in store.names]
        for name, file in zip(store.names, files, strict=True):
            assert_array_equal(read(file), store.labels(name)[...])


@pytest.mark.parametrize(
    ("axes", "shape"), [("YX", (600, 1100)), ("ZYX", (20, 40, 30)), ("TZYX", (2, 3, 24, 16))]
)
def test_volumes_and_huge_images_become_tiff(tmp_path, out, client, monkeypatch, axes, shape):
    monkeypatch.setattr(export_images, "MOST_PNG_PIXELS", 1 << 19)
    monkeypatch.setattr(export_images, "_BLOCK", 1 << 19)
    image, truth = picture(0, shape, np.array([[40], [200]]))
    sizes = {f"PhysicalSize{axis}": 2.5 for axis in axes.lstrip("T")}
    tifffile.imwrite(
        tmp_path / "a.ome.tif",
        image[..., 0],
        photometric="minisblack",
        metadata={"axes": axes} | sizes,
    )
    segment(tmp_path / "a.ome.tif", out, client=client)
    [file], [means] = (export(out, tmp_path / format, format) for format in ("png", "mean"))
    with tifffile.TiffFile(file) as tiff:
        assert_array_equal(tiff.asarray(), truth + 1)
        assert tiff.series[0].axes == axes
        assert 'PhysicalSizeX="2.5"' in tiff.ome_metadata
    assert_allclose(tifffile.imread(means)[..., 1], 40 + 160 * truth, atol=1)


@pytest.mark.parametrize("layout", ["ome", "packed"])
@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:32618", rasterio.Affine(30, 0, 101985, 0, -30, 2826915)),
        ("+proj=laea +lat_0=52 +lon_0=11 +ellps=GRS80", rasterio.Affine(9, 2, 500, 2, -9, 700)),
    ],
)
def test_a_geotiff_keeps_its_place(tmp_path, out, client, crs, transform, layout):
    image, truth = picture(0)
    image[:4], truth[:4] = 0, -1
    profile = {"width": 64, "height": 48, "count": 3, "dtype": "uint8", "nodata": 0}
    with rasterio.open(tmp_path / "a.tif", "w", crs=crs, transform=transform, **profile) as file:
        file.write(image.transpose(2, 0, 1))
    segment(tmp_path / "a.tif", out, client=client, layout=layout)
    [path] = export(out, tmp_path / "maps", "tiff")
    with rasterio.open(path) as result, rasterio.open(tmp_path / "a.tif") as original:
        assert (result.crs, result.transform, result.nodata) == (original.crs, transform, 0)
        assert_array_equal(result.read(1), truth + 1)


def test_overlays_and_mean_colours(store, tmp_path):
    image, truth = picture(0)
    overlay, mean = (Image.open(export(store, tmp_path, f)[0]) for f in ("overlay", "mean"))
    colours = np.array([list(bytes.fromhex(one.colour[1:])) for one in store.legend()])
    assert_allclose(overlay, (image + colours[truth]) / 2, atol=1)
    assert_allclose(mean, COLOURS[truth], atol=1)


@pytest.mark.parametrize("with_pixels", [False, True])
def test_an_overlay_needs_the_original_or_its_copy(tmp_path, out, client, with_pixels):
    photos = write_photos(tmp_path / "photos", 2)
    segment(photos, out, client=client, with_pixels=with_pixels)
    before = export(out, tmp_path / "before", "overlay")
    (photos / "0.png").unlink()
    if with_pixels:
        assert export(out, tmp_path / "after", "overlay")[0].read_bytes() == before[0].read_bytes()
    else:
        with pytest.raises(Incomplete, match=r"0\.png: the original is no longer at") as caught:
            export(out, tmp_path / "after", "overlay")
        assert [path.name for path in caught.value.written] == ["1.png.overlay.png"]


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_the_table_of_images(store, tmp_path, format):
    table = getattr(pd, f"read_{format}")(export(store, tmp_path, format)[0])
    counts = np.concatenate([np.bincount(picture(seed)[1].ravel()) for seed in range(2)])
    assert list(table.name) == ["0.png"] * 4 + ["1.png"] * 4
    assert_array_equal(table.pixels, counts)
    assert_allclose(table.fraction, counts / (48 * 64))


@pytest.mark.parametrize("ids", [np.arange(400) * 3 + 2**53, [f"row {n}" for n in range(400)]])
def test_points_are_exported_with_their_ids(tmp_path, out, client, ids):
    frame = pd.DataFrame(blobs(0, 400, [[0, 0], [9, 9]])[0][:400], columns=["x", "y"])
    frame.iloc[5] = np.nan
    frame = frame.assign(key=ids)
    (tmp_path / "in").mkdir()
    frame[:150].to_parquet(tmp_path / "in/a.parquet")
    frame[150:].to_parquet(tmp_path / "in/b.parquet")
    options = {"id_column": "key", "probabilities": True, "log_density": True, "k": 2}
    store = label(tmp_path / "in", out, client=client, **options)
    for format in ("csv", "parquet"):
        table = getattr(pd, f"read_{format}")(export(store, tmp_path / "rows", format)[0])
        assert list(table.file) == ["a.parquet"] * 150 + ["b.parquet"] * 250
        assert list(table.key) == list(ids)
        assert_array_equal(table.label, store.labels())
        assert list(table.index[table.label == 0]) == [5]
        assert_allclose(table.log_density, store.layer("log_density"), rtol=1e-6)
        assert_allclose(table.filter(like="probability"), store.layer("probabilities"), atol=1e-6)
    with pytest.raises(UsageError, match="Use csv or parquet"):
        export(store, tmp_path / "rows", "png")


def test_a_name_is_never_a_formula(tmp_path, out, client):
    names = ["+1.png", "-1.png", "<script>alert(1)</script>.png", "=1+1.png", "@a.png", 'a,"b".png']
    (tmp_path / "in/<script>alert(1)<").mkdir(parents=True)
    for name in names:
        Image.fromarray(picture(0)[0]).save(tmp_path / "in" / name)
    segment(tmp_path / "in", out, client=client, k=1, group="@sum=1")
    with export(out, tmp_path, "csv")[0].open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == ["'" * (name[0] in "+-=@") + name for name in names]
    assert {row["class"] for row in rows} == {"'@sum"}
    assert list(pd.read_parquet(export(out, tmp_path, "parquet")[0]).name) == names


def test_only_an_untouched_export_is_replaced(store, tmp_path):
    first, second = export(store, tmp_path)
    assert export(store, tmp_path) == [first, second]
    first.write_bytes(b"retouched")
    second.unlink()
    with pytest.raises(Incomplete, match="left alone"):
        export(store, tmp_path)
    assert first.read_bytes() == b"retouched"
    assert second.exists()
    (tmp_path / "table.csv").write_text("mine")
    with pytest.raises(UsageError, match="left alone"):
        export(store, tmp_path, "csv")
    assert (tmp_path / "table.csv").read_text() == "mine"


def test_what_cannot_be_exported_is_refused(store, photos, out, tmp_path, client):
    with pytest.raises(UsageError, match="inside the store"):
        export(store, f"{store.root.folder}/masks")
    with pytest.raises(UsageError, match="holds no labels"):
        export(fit(photos, out, client=client), tmp_path / "masks")


@pytest.mark.parametrize("where", ["labels", "."])
def test_exports_do_not_become_inputs(tmp_path, out, client, where):
    photos = write_photos(tmp_path / "photos", 2)
    store = segment(photos, out, client=client, k=2)
    for format in ("png", "tiff", "overlay"):
        export(store, photos / where, format)
    assert segment(photos, out, client=client).names == ["0.png", "1.png"]


def test_exports_of_pruned_inputs_go_unless_they_were_changed(store, tmp_path, out, client):
    photos, folder = write_photos(tmp_path / "photos", 3, first=5), tmp_path / "labels"
    others = export(store, folder)
    kept, changed, _ = export(segment(photos, out, client=client, k=2), folder)
    changed.write_bytes(b"retouched")
    for name in ("6.png", "7.png"):
        (photos / name).unlink()
    export(segment(photos, out, client=client, prune=True), folder)
    assert sorted(folder.glob("*.png")) == [*others, kept, changed]
