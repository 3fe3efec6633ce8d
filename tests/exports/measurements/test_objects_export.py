"""--objects on a real cluster and store, and the objects as a table, outlines and an image."""

import json

import numpy as np
import pandas as pd
import pytest
import rasterio
import rasterio.features
import rasterio.warp
import shapely
import tifffile
from conftest import picture
from scipy.ndimage import gaussian_filter
from skimage.measure import label, regionprops_table

from ebem_dist import edit_classes, export, open_store, segment, verify
from ebem_dist.analysis.objects import size_histograms
from ebem_dist.errors import EbemError, UsageError
from ebem_dist.jobs import objects as stage
from ebem_dist.jobs.images import inputs


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(inputs, "WINDOW_VALUES", 3 * 64 * 64)
    monkeypatch.setattr(stage.stored, "CHUNK", 16)


def blotches(shape):
    """Three grey levels in winding shapes, with holes and with pixels that touch by a corner."""
    rng = np.random.default_rng(0)
    field = gaussian_filter(rng.random(shape), 3) + rng.normal(0, 0.003, shape)
    levels = np.digitize(field, np.quantile(field, [0.3, 0.7]))
    return (40 + 80 * levels + rng.normal(0, 4, shape)).astype(np.uint8)


def assert_equals_regionprops(table, instances, labels, values, spacing=None):
    expected = label(labels)
    pairs = np.unique([instances.ravel(), expected.ravel()], axis=1)
    assert pairs.shape[1] == len(table) + (0 in labels) == expected.max() + (0 in labels)
    names = ["label", "area", "centroid", "bbox", "intensity_mean"]
    theirs = pd.DataFrame(regionprops_table(instances, values, names, spacing=spacing))
    theirs = theirs.rename(columns={"label": "object"})
    np.testing.assert_allclose(table[theirs.columns], theirs)


def drawn_again(path, shape, crs=None, **placed):
    """The instance image that a GeoJSON file's outlines give."""
    features = json.loads(path.read_text())["features"]
    outlines = [one["geometry"] for one in features]
    assert all(shapely.geometry.shape(outline).is_valid for outline in outlines)
    outlines = rasterio.warp.transform_geom("EPSG:4326", crs, outlines) if crs else outlines
    numbers = [one["properties"]["object"] for one in features]
    return rasterio.features.rasterize(
        zip(outlines, numbers, strict=True), shape, **placed
    ), features


def test_a_tiled_image_in_many_windows(tmp_path, out, client):
    values, path = blotches((150, 140)), tmp_path / "a.ome.tif"
    sizes = {"axes": "YX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(path, values, tile=(64, 64), metadata=sizes)
    segment(path, out, k=3, objects=True, client=client)
    store, folder = open_store(out), tmp_path / "exports"
    stored = store.objects_of(path.name)
    assert len(stored.parts) == 10 and stored.table.group.url.startswith(str(out))
    instances = store.instances().compute(scheduler="sync")
    assert_equals_regionprops(store.objects, instances, store.labels()[...], values, (0.5, 0.5))
    assert set(store.objects.unit) == {"micrometer"}
    assert size_histograms(store).objects.sum() == len(store.objects)

    table, counts = map(pd.read_csv, export(store, folder, "objects"))
    pd.testing.assert_frame_equal(table, store.objects, check_dtype=False)
    grouped = table.groupby("label")
    np.testing.assert_array_equal(counts.objects, grouped.size())
    np.testing.assert_array_equal(counts.touching_border, grouped.touches_border.sum())
    np.testing.assert_allclose(counts.area_median, grouped.area.median())
    np.testing.assert_array_equal(tifffile.imread(*export(store, folder, "instances")), instances)
    image, features = drawn_again(*export(store, folder, "geojson"), values.shape)
    np.testing.assert_array_equal(image, instances)
    assert len(features) == len(table)
    assert features[0]["properties"]["classification"]["name"] == table["class"][0]
    assert features[0]["properties"]["measurements"]["area"] == table.area[0]


def test_outlines_of_a_scene_lie_on_it(tmp_path, out, client):
    values, path = blotches((70, 90)), tmp_path / "scene.tif"
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 500_000, 0, -30, 6_000_000)}
    with rasterio.open(path, "w", "GTiff", 90, 70, 1, dtype="uint8", **place) as file:
        file.write(values, 1)
    segment(path, out, k=3, objects=True, object_classes=3, min_object=5, client=client)
    store = open_store(out)
    image, features = drawn_again(
        *export(store, tmp_path / "maps", "geojson"), values.shape, **place
    )
    np.testing.assert_array_equal(image, store.instances().compute(scheduler="sync"))
    assert set(store.objects.label) == {3} and store.objects.pixels.min() >= 5
    row, column = np.argwhere(image == 1).mean(axis=0) + 0.5
    facts = features[0]["properties"]
    assert (facts["map_x"], facts["map_y"]) == pytest.approx(
        (5e5 + 30 * column, 6e6 - 30 * row), abs=0.01
    )


def test_objects_in_a_series_of_volumes_do_not_reach_across_time(tmp_path, out, client):
    values = blotches((2, 3, 70, 66))
    tifffile.imwrite(
        tmp_path / "a.ome.tif", values, metadata={"axes": "TZYX"}, photometric="minisblack"
    )
    segment(tmp_path / "a.ome.tif", out, k=3, objects=True, client=client)
    store = open_store(out)
    instances = store.instances().compute(scheduler="sync")
    for time, table in store.objects.groupby("time"):
        assert_equals_regionprops(table, instances[time], store.labels()[time], values[time])
    features = json.loads(export(store, tmp_path / "x", "geojson")[0].read_text())["features"]
    last = [one for one in features if one["geometry"]["plane"] == {"z": 2, "t": 1}]
    assert {one["properties"]["object"] for one in last} == set(instances[1, 2].ravel())


@pytest.mark.parametrize("layout", ["ome", "packed"])
def test_reruns_measure_only_what_changed_and_never_label_again(
    photos, out, client, layout, monkeypatch
):
    measured, finish = [], stage.LabelImage.finish

    def counted(self, windows):
        measured.append(self.record.name)
        return finish(self, windows)

    def rerun(**settings):
        measured.clear()
        segment(photos, out, client=client, **settings)
        store = open_store(out)
        assert not store.history("0.png")
        return store.objects, len(measured)

    monkeypatch.setattr(stage.LabelImage, "finish", counted)
    unstored, _ = rerun(layout=layout)
    table, count = rerun(objects=True)
    pd.testing.assert_frame_equal(table, unstored)
    assert (count, rerun()[1]) == (6, 0)
    large, count = rerun(min_object=100)
    assert (len(large), count, rerun()[1]) == ((table.pixels >= 100).sum(), 6, 0)
    edit_classes(out, names={1: "soil"}, joins=[[1, 2]])
    joined = open_store(out).objects
    regions = label(np.isin(picture(0)[1], [0, 1]))
    soil = joined.query("name == '0.png' and `class` == 'soil'")
    assert sorted(soil.pixels) == sorted(n for n in np.bincount(regions.ravel())[1:] if n >= 100)
    assert set(rerun(object_classes="soil")[0].label) == {1}
    with pytest.raises(UsageError, match=r"'plant', which is no class.*1 \(soil\)"):
        rerun(object_classes="plant")


def test_a_damaged_table_is_found_and_mended(photos, out, client):
    segment(photos, out, objects=True, client=client)
    table = open_store(out).objects
    chunk = next(out.glob("*/objects/0.png/*/c.*"))
    chunk.write_bytes(chunk.read_bytes()[:-9])
    with pytest.raises(EbemError, match="damaged"):
        open_store(out).objects_of("0.png").frame(0)
    assert verify(out).files
    segment(photos, out, client=client)
    pd.testing.assert_frame_equal(open_store(out).objects, table)
