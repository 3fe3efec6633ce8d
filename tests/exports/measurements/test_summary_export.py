"""Summaries equal a pandas groupby on the originals and the stored labels."""

import numpy as np
import pandas as pd
import pytest
import rasterio
import tifffile
from conftest import picture, write_photos
from naive import blobs

from ebem_dist import edit_classes, export, label, open_store, segment
from ebem_dist.exports.run import Incomplete
from ebem_dist.jobs.images import inputs


def exported(out):
    return [pd.read_csv(path) for path in export(out, out.parent / "tables", "summary")]


def assert_equals_groupby(table, rows, keys, count):
    grouped = rows[rows.label > 0].groupby(keys)
    table = table[table[count] > 0].set_index(keys)
    np.testing.assert_array_equal(table[count], grouped.size())
    for feature in rows.columns.difference(["name", "time", "label"]):
        own = grouped[feature]
        expected = [own.median(), own.quantile(0.25), own.quantile(0.75), own.mean(), own.std()]
        found = table[[f"{feature}_{one}" for one in ("median", "q1", "q3", "mean", "std")]]
        np.testing.assert_allclose(found, np.transpose(expected), rtol=1e-9)


def test_points_have_rows_and_keep_their_own_units(tmp_path, out, client):
    frames = {}
    for seed in range(2):
        frame = pd.DataFrame(
            np.exp(blobs(seed, 300, [[0, 0], [12, 12]])[0]), columns=["CD3", "CD4"]
        )
        frame.loc[::9, "CD3"] = frame.loc[0, "CD4"] = np.nan
        frames[f"{seed}.parquet"] = frame
        frame.to_parquet(tmp_path / f"{seed}.parquet")
    label([tmp_path / name for name in frames], out, transform="log", client=client)
    store = open_store(out)
    rows = pd.concat(f.assign(name=name, label=store.labels(name)[:]) for name, f in frames.items())
    by_input, totals = exported(out)
    assert_equals_groupby(by_input, rows, ["name", "label"], "rows")
    assert_equals_groupby(totals, rows, ["label"], "rows")
    np.testing.assert_allclose(by_input.groupby("name").fraction.sum(), 1)
    np.testing.assert_allclose(totals.fraction, totals.rows / totals.rows.sum())


def test_photographs_with_joined_classes_and_an_original_that_is_gone(tmp_path, out, client):
    segment(photos := write_photos(tmp_path / "photos", 2), out, client=client)
    edit_classes(out, names={1: "=1+1"}, joins=[[2, 3]])
    store = open_store(out)
    rows = pd.concat(
        pd.DataFrame(picture(seed)[0].reshape(-1, 3), columns=["red", "green", "blue"]).assign(
            name=f"{seed}.png", label=store.labels(f"{seed}.png")[...].ravel()
        )
        for seed in range(2)
    )
    by_input, totals = exported(out)
    assert_equals_groupby(by_input, rows, ["name", "label"], "pixels")
    assert_equals_groupby(totals, rows, ["label"], "pixels")
    assert totals.label.tolist() == [1, 2, 4] and totals["class"][0] == "'=1+1"
    (photos / "0.png").unlink()
    with pytest.raises(Incomplete, match=r"0\.png: it has counts only"):
        exported(out)
    after = pd.read_csv(tmp_path / "tables/summary.csv")
    assert after.pixels.equals(by_input.pixels)
    assert after.red_median.isna().tolist() == [True] * 3 + [False] * 3


def test_a_series_of_volumes_has_a_row_for_each_time_in_millilitres(
    tmp_path, out, client, monkeypatch
):
    monkeypatch.setattr(inputs, "WINDOW_VALUES", 3 * 4 * 64 * 64)
    values = picture(0, (3, 4, 64, 80), np.array([[50], [200]]))[0][..., 0]
    sizes = {f"PhysicalSize{a}{u}": v for a in "XYZ" for u, v in (("", 2), ("Unit", "mm"))}
    values[2] = values[2] // 50 + 48
    tifffile.imwrite(
        tmp_path / "a.ome.tif", values, metadata={"axes": "TZYX"} | sizes, photometric="minisblack"
    )
    segment(tmp_path / "a.ome.tif", out, k=2, client=client)
    by_input, totals = exported(out)
    feature = by_input.columns[-1].removesuffix("_std")
    labels, times = open_store(out).labels()[...].ravel(), np.indices(values.shape)[0].ravel()
    rows = pd.DataFrame({"time": times, "label": labels, feature: values.ravel()})
    assert_equals_groupby(by_input, rows, ["time", "label"], "voxels")
    assert_equals_groupby(totals, rows, ["label"], "voxels")
    assert by_input.voxels.iloc[-1] == 0
    np.testing.assert_allclose(by_input.volume_ml, by_input.voxels * 0.008)


def test_a_map_in_degrees_has_true_hectares_for_classes_and_objects(tmp_path, out, client):
    values = np.random.default_rng(0).normal(50, 3, (60, 20)) + 100 * (np.arange(60) >= 30)[:, None]
    place = {"crs": "EPSG:4326", "transform": rasterio.Affine(1, 0, 0, 0, -1, 60)}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 20, 60, 1, dtype="uint8", **place) as file:
        file.write(values.astype(np.uint8), 1)
    segment(tmp_path / "a.tif", out, k=2, objects=True, client=client)
    on_a_sphere = 6371007**2 * np.radians(20) * -np.diff(np.sin(np.radians([60, 30, 0])))
    np.testing.assert_allclose(exported(out)[0].area_ha, on_a_sphere / 1e4, rtol=0.005)
    np.testing.assert_allclose(open_store(out).objects.area, on_a_sphere, rtol=0.005)


def test_bands_with_gaps_are_summarised_from_the_values_that_they_have(tmp_path, out, client):
    frames = []
    for seed in range(2):
        values = picture(seed)[0].astype(np.int16) * 9 + 1
        values[::3, ::2, 1] = -1
        place = {"crs": "EPSG:32633", "transform": rasterio.Affine.scale(10, -10), "nodata": -1}
        with rasterio.open(
            tmp_path / f"{seed}.tif", "w", "GTiff", 64, 48, 3, dtype="int16", **place
        ) as file:
            file.write(np.moveaxis(values, -1, 0))
            file.descriptions = ("a", "b", "c")
        frames.append(pd.DataFrame(values.reshape(-1, 3), columns=list("abc")).replace(-1, np.nan))
    segment(sorted(tmp_path.glob("*.tif")), out, client=client)
    store = open_store(out)
    labels = np.concatenate([store.labels(name)[...].ravel() for name in store.names])
    assert_equals_groupby(
        exported(out)[1], pd.concat(frames).assign(label=labels), ["label"], "pixels"
    )
