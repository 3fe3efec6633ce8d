"""Masks are data: their numbers, their images, and polygons."""

import json

import numpy as np
import pytest
import rasterio.warp
import tifffile
from conftest import picture
from image_files import OBLIQUE, UTM, entry_for, load, noise, write_raster
from numpy.testing import assert_array_equal
from PIL import Image

from ebem_dist import segment
from ebem_dist.errors import InputError, UsageError
from ebem_dist.jobs.images.masks import UNMARKED, Masks, parse_code, stored_code
from ebem_dist.sources.images.header import describe
from ebem_dist.sources.images.opening import probe
from ebem_dist.windows import cut

CLASSES = noise(20, 30, top=4) - 1
PLAIN = describe(CLASSES.shape, 1, "uint8")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "masks").mkdir()
    return tmp_path / "masks"


def codes(folder, header=PLAIN):
    """The mask of a.tif, put together from small windows."""
    mask, windows = (
        Masks.find(str(folder)).open("a.tif", header),
        cut(header.shape, [7] * len(header.shape)),
    )
    found = np.empty(header.shape, int)
    for window, part in zip(windows, mask.read(windows), strict=True):
        found[window] = part
    return found


def indexed(indices):
    image = Image.fromarray(indices.astype("u1"))
    image.putpalette([255, 255, 255, 128, 0, 0, 0, 128, 0, 128, 128, 0])
    return image


@pytest.mark.parametrize("suffix", ["png", "tif", "gif", "bmp"])
def test_the_class_in_a_palette_is_the_index(folder, suffix):
    indexed(CLASSES).save(folder / f"a.{suffix}")
    assert_array_equal(codes(folder), CLASSES)
    assert stored_code(parse_code("#008000"), [Masks.find(str(folder)).open("a.tif", PLAIN)]) == 2


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        ("tif", tifffile.imwrite),
        ("npy", np.save),
        ("png", lambda path, bits: Image.fromarray(bits).save(path)),
    ],
)
def test_true_is_one(folder, suffix, write):
    write(folder / f"a.{suffix}", CLASSES > 1)
    assert_array_equal(codes(folder), CLASSES > 1)


def test_no_data_is_unmarked_and_fractions_are_refused(folder):
    write_raster(
        folder / "a.tif", np.where(CLASSES, CLASSES, -99999.0)[None].astype("f4"), nodata=-99999
    )
    assert_array_equal(codes(folder), np.where(CLASSES, CLASSES.astype(int), UNMARKED))
    tifffile.imwrite(folder / "a.tif", CLASSES / 2)
    with pytest.raises(InputError, match="fractions"):
        codes(folder)


@pytest.mark.parametrize(
    ("mask", "images", "owners"),
    [
        ("x.png", ["x.ome.tif", "y.tif"], ["x.ome.tif"]),
        ("x.png", ["train/x.tif", "train/y.tif"], ["train/x.tif"]),
        ("x.png", ["x.tif", "old/x.tif"], ["x.tif"]),
        ("a/x_mask.png", ["a/x.jpg", "b/x.jpg", "x.jpg"], ["a/x.jpg"]),
        ("x.1_seg.nii.gz", ["x.1.nii", "x.2.nii"], ["x.1.nii"]),
        ("x.jpg.labels.png", ["x.jpg", "y.jpg"], ["x.jpg"]),
        ("x_scene2.png", ["x.czi#scene1", "x.czi#scene2"], ["x.czi#scene2"]),
    ],
)
def test_a_mask_finds_its_image(folder, mask, images, owners):
    (folder / mask).parent.mkdir(exist_ok=True)
    (folder / mask).touch()
    masks = Masks.find(str(folder)).among(images)
    assert [name for name in images if masks.matching(name)] == owners


def test_one_file_serves_one_image_but_never_one_of_two(folder):
    tifffile.imwrite(folder / "x.tif", CLASSES)
    masks = Masks.find(str(folder / "x.tif"))
    assert masks.among(["other.npy"]).open("other.npy", PLAIN)
    assert not masks.among(["one.png", "two.png"]).open("one.png", PLAIN)
    with pytest.raises(InputError, match=r"could be the mask of a/x\.png or of b/x\.png"):
        masks.among(["a/x.png", "b/x.png"]).open("a/x.png", PLAIN)


def test_a_mask_on_another_grid_is_refused(folder, tmp_path):
    write_raster(tmp_path / "a.tif", CLASSES[None])
    write_raster(
        folder / "a.tif", CLASSES[None], transform=rasterio.Affine(30, 0, 500_090, 0, -20, 4e6)
    )
    with pytest.raises(InputError, match="lies elsewhere"):
        codes(folder, probe(entry_for(tmp_path / "a.tif")))


def test_a_volumes_mask_is_turned_onto_it(folder, tmp_path):
    nibabel, stored = pytest.importorskip("nibabel"), noise(8, 9, 10, top=4)
    image = nibabel.Nifti1Image(stored, OBLIQUE)
    image.to_filename(tmp_path / "a.nii")
    image.as_reoriented([[1, -1], [2, 1], [0, -1]]).to_filename(folder / "a.nii.gz")
    assert_array_equal(codes(folder, probe(entry_for(tmp_path / "a.nii"))), stored.T)


@pytest.mark.parametrize(
    ("axes", "shape", "mask_shape"),
    [
        ("yxz", (8, 8, 8), (8, 8, 8)),
        ("tyxc", (6, 8, 9, 1), (8, 9, 1)),
        ("zyx", (8, 9, 10), (8, 9, 10)),
    ],
)
def test_an_arrays_mask_has_its_order_of_axes(folder, tmp_path, axes, shape, mask_shape):
    np.save(folder / "a.npy", stored := noise(*mask_shape, top=4))
    np.save(tmp_path / "a.npy", np.broadcast_to(stored, shape))
    header, pixels = load(tmp_path / "a.npy", axes=axes)
    assert_array_equal(codes(folder, header), pixels.values[..., 0])


def box(left, top, right, bottom):
    corners = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
    return {"type": "Polygon", "coordinates": [corners]}


def feature(geometry, **properties):
    return {"type": "Feature", "geometry": geometry, "properties": properties}


DRAWN = np.full(CLASSES.shape, UNMARKED)
DRAWN[2:18, 3:25], DRAWN[5:9, 6:10] = 2, 1
BOXES = {"pore": (6, 5, 10, 9), "rock": (3, 2, 25, 18)}


def test_qupath_annotations_in_their_plane(folder):
    shapes = [
        feature(
            box(*sides) | {"plane": {"c": -1, "z": 1, "t": 0}},
            objectType="annotation",
            classification={"name": name},
        )
        for name, sides in BOXES.items()
    ]
    (folder / "a.geojson").write_text(
        json.dumps([*shapes, feature(box(0, 0, 9, 9), objectType="annotation")])
    )
    volume = describe((2, *CLASSES.shape), 1, "uint8", axes="zyx")
    assert_array_equal(codes(folder, volume), [np.full_like(DRAWN, UNMARKED), DRAWN])
    assert Masks.find(str(folder)).open("a.tif", volume).class_names == {1: "pore", 2: "rock"}


@pytest.mark.parametrize("system", ["degrees", "declared", "undeclared"])
def test_qgis_polygons_in_any_coordinate_system(folder, tmp_path, system):
    write_raster(tmp_path / "a.tif", CLASSES[None])
    document = {"type": "FeatureCollection", "features": []}
    for number, (name, (left, top, right, bottom)) in enumerate(BOXES.items()):
        shape = box(
            *rasterio.transform.xy(UTM, top, left, offset="ul"),
            *rasterio.transform.xy(UTM, bottom, right, offset="ul"),
        )
        if system != "undeclared":
            shape = rasterio.warp.transform_geom(
                "EPSG:32618", "EPSG:4326" if system == "degrees" else "EPSG:3857", shape
            )
        document["features"].append(feature(shape, id=7 - number, cover=name))
    if system == "declared":
        document["crs"] = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::3857"}}
    (folder / "a.geojson").write_text(json.dumps(document))
    assert_array_equal(codes(folder, probe(entry_for(tmp_path / "a.tif"))), DRAWN)


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ([feature(box(1, 1, 5, 5), area=16, owner="me")], "no class, only area, owner"),
        ([feature(box(100, 100, 500, 500), label=1)], "lie outside it"),
        ({"shapes": []}, "is not GeoJSON"),
    ],
)
def test_unusable_polygons_are_explained(folder, document, cause):
    (folder / "a.geojson").write_text(json.dumps(document))
    with pytest.raises(InputError, match=cause):
        codes(folder)


def test_training_on_polygons_within_a_boolean_mask(tmp_path, folder, out, client):
    truth = np.tile(np.repeat([1, 2], 24), (48, 1))
    tifffile.imwrite(tmp_path / "a.tif", (80 * truth + noise(48, 48, top=20)).astype("u1"))
    tifffile.imwrite(folder / "a.tif", inside := np.indices(truth.shape)[0] >= 8)
    shapes = [
        feature(box(2, 10, 20, 40), label="dark"),
        feature(box(30, 10, 44, 40), label="light"),
    ]
    (tmp_path / "drawn.geojson").write_text(json.dumps(shapes))
    store = segment(
        tmp_path / "a.tif", out, client=client, masks=folder, train_masks=tmp_path / "drawn.geojson"
    )
    assert_array_equal(store.labels("a.tif"), truth * inside)
    assert [label.name for label in store.legend()] == ["dark", "light"]


def test_a_changed_mask_is_noticed(tmp_path, folder, out, client):
    image, truth = picture(0)
    Image.fromarray(image).save(tmp_path / "a.png")
    indexed(truth % 3 + 1).save(folder / "a.png")
    store = segment(tmp_path / "a.png", out, client=client, train_masks=folder)
    assert_array_equal(store.labels("a.png"), truth % 3 + 1)
    indexed(truth % 2 + 1).save(folder / "a.png")
    with pytest.raises(UsageError, match="have changed"):
        segment(tmp_path / "a.png", out, client=client, train_masks=folder)
