"""Store format 1, as docs/store.md gives it.

The literals here stand for stores that users already have. A release that writes something else
takes a new format number, and must still open these.
"""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from conftest import picture
from naive import blobs
from numpy.testing import assert_array_equal
from runs import save

from ebem_dist import EbemError, label, open_store, segment
from ebem_dist.store.folder import escape

ROOT = {"format": 1, "kind": "images", "current": "g1", "building": None, "generations": 1}
LABEL = {"number": 1, "name": "dark", "colour": "#0000ff", "mean_colour": None, "components": [1]}
GENERATION = {
    "settings": {"model": {"k": 2}, "labelling": {}},
    "refits": True,
    "inputs": ["photos"],
    "versions": {"ebem-dist": "0.1.0"},
    "started": "2027-01-01T02:30:00+00:00",
    "labels": [LABEL, LABEL | {"number": 5, "name": "light", "components": [5]}],
    "branches": ["images"],
}
STEP = {"move": "start", "k": 2, "log_likelihood": -4.0, "gaussianity": 0.1, "gaps": [0.1, 0.1]}
PARAMETERS = {
    "weights": [0.5, 0.5],
    "means": [[50.0], [200.0]],
    "covariances": [[[9.0]], [[9.0]]],
}
ARRAYS = {
    **PARAMETERS,
    **{f"history_{name}": values for name, values in PARAMETERS.items()},
    "numbers": [1, 5],
    "columns": [0],
    "valleys": [[1.0, 0.0], [0.0, 1.0]],
    "feature_gains": [0.0],
    "data_low": [40.0],
    "data_high": [210.0],
    "data_cloud": [0.5, 0.5],
    "data_cloud_axes": [[1.0]],
    "data_cloud_extent": [[30.0, 220.0]],
}
MODEL = {
    "reason": "K was given",
    "covariance_type": "full",
    "log_likelihood": -4.0,
    "iterations": 2,
    "converged": True,
    "passes": 0,
    "digest": "0123456789abcdef",
    "feature_names": ["grey"],
    "features": {
        "channel_names": ["grey"],
        "photometric": "grey",
        "dtype": "uint8",
        "white": 255.0,
        "chosen": [0],
        "space": "raw",
        "fills_scale": True,
    },
    "noise": [0.0, -5.0],
    "surprise": -9.0,
    "classes": None,
    "shape": "auto",
    "history": [STEP | {"noise": [0.0, -5.0]}],
    "arrays": list(ARRAYS),
}
RECORD = {
    "name": "a/b.png",
    "fingerprint": "70-1",
    "status": "done",
    "paths": ["/photos/a/b.png"],
    "location": "images/a~2Fb.png",
    "shape": [1, 3],
    "axes": "yx",
    "counts": [0, 1, 0, 0, 0, 2],
    "unexplained": 1,
}
RUN = {
    *("command", "inputs", "settings", "versions", "started", "seconds"),
    *("error", "alarm", "notes", "counts", "failures"),
}


@pytest.fixture
def old(out):
    """A store made with nothing but the zarr library."""
    root = zarr.create_group(out, attributes={"ebem": ROOT})
    generation = root.create_group("g1", attributes=GENERATION)
    model = generation.create_group("model", attributes=MODEL)
    for name, values in ARRAYS.items():
        model.create_array(name, data=np.array(values))
    generation.create_array("images/a~2Fb.png/0", data=np.uint8([[1, 5, 5]]))
    generation.create_array("packs/f00/labels", data=np.uint8([9, 9, 5, 1, 5]))
    packed = RECORD | {"name": "c.png", "location": "packs/f00", "offset": 2}
    failed = {"name": "d.png", "fingerprint": "0-1", "status": "failed", "cause": "it is empty"}
    segments = [
        {"records": [RECORD, failed, failed | {"name": "c.png"}, RECORD | {"name": "e.png"}]},
        {"records": [packed], "forget": ["e.png"]},
    ]
    for number, attributes in enumerate(segments, 1):
        generation.create_group(f"manifest/{number:09}", attributes=attributes)
    return out


def test_format_1_is_read(old):
    store = open_store(old)
    assert (store.names, store.failures) == (["a/b.png", "c.png"], {"d.png": "it is empty"})
    assert store.labels("a/b.png")[...].tolist() == [[1, 5, 5]]
    assert store.labels("c.png").tolist() == [[5, 1, 5]]
    assert store.table["class"].tolist() == ["dark", "light"] * 2
    assert store.model.label_numbers_[store.model.predict([[190], [60]])].tolist() == [5, 1]


def test_format_1_is_continued(old, tmp_path, client):
    (folder := tmp_path / "photos/a").mkdir(parents=True)
    for name in ("b.png", "new.png"):
        save(folder / name, np.uint8([[201, 49]]))
    status = (folder / "b.png").stat()
    record = RECORD | {"fingerprint": f"{status.st_size}-{status.st_mtime_ns}"}
    zarr.create_group(old / "g1/manifest/000000003", attributes={"records": [record]})
    store = segment(folder.parent, old, client=client, k=2)
    assert store.labels("a/new.png")[...].tolist() == [[5, 1]]
    assert store.labels("a/b.png")[...].tolist() == [[1, 5, 5]]


def test_a_later_format_is_refused(old):
    zarr.open_group(old).attrs["ebem"] = ROOT | {"format": 2}
    with pytest.raises(EbemError, match=r"format 2.*Upgrade"):
        open_store(old)


def test_format_1_is_written_and_documented(photos, out, client):
    segment(photos, out, client=client)
    root = zarr.open_group(out, mode="r")
    generation, model = root["g1"], root["g1/model"]
    assert (root.attrs["ebem"], set(root)) == (ROOT, {"g1", "leases", "runs"})
    assert set(generation) == {"model", "manifest", "images"}
    records = [r for _, part in generation["manifest"].groups() for r in part.attrs["records"]]
    [(_, run)] = root["runs"].groups()
    pairs = [
        (generation.attrs, GENERATION),
        (generation.attrs["labels"][0], LABEL),
        (model.attrs, MODEL),
        (model.attrs["features"], MODEL["features"]),
        (model.attrs["history"][0], MODEL["history"][0]),
        (model, ARRAYS),
        ({key for record in records for key in record}, RECORD),
        (run.attrs, RUN),
    ]
    page = (Path(__file__).parent.parent / "docs/store.md").read_text()
    for written, pinned in pairs:
        assert set(written) == set(pinned)
        assert set(pinned) <= set(re.findall(r"`(\w+)`", page))


def test_node_names():
    names = ["a/b c.png", "zarr.json", "__x", "é~.", "A-1_b.TIF"]
    nodes = ["a~2Fb~20c.png", "~7Aarr.json", "~5F_x", "~C3~A9~7E~2E", "A-1_b.TIF"]
    assert list(map(escape, names)) == nodes


def arrays_by_plain_zarr(location):
    """Every array by its path. Each folder must be a node, and each node strict JSON."""
    with warnings.catch_warnings(action="error"):
        nodes = dict(zarr.open_group(location, mode="r").members(max_depth=None))
    assert set(nodes) == {str(p.relative_to(location)) for p in location.rglob("*") if p.is_dir()}
    for path in location.rglob("zarr.json"):
        json.loads(path.read_text(), parse_constant=pytest.fail)
    return {path: node[...] for path, node in nodes.items() if isinstance(node, zarr.Array)}


@pytest.mark.parametrize(
    ("settings", "paths"),
    [
        ({"confidence": True, "unexplained": True}, ["images", "confidence", "unexplained"]),
        ({"per_image": True, "with_pixels": True}, ["overlays"]),
        ({"layout": "packed"}, []),
    ],
    ids=str,
)
def test_plain_zarr_reads_every_node_for_images(photos, out, client, settings, paths):
    record = segment(photos, out, client=client, **settings).records["3.png"]
    arrays, truth = arrays_by_plain_zarr(out), picture(3)[1] + 1
    assert {f"g1/{path}/3.png/0" for path in paths} <= arrays.keys()
    if record.offset is None:
        below = "labels/segmentation/0" if "with_pixels" in settings else "0"
        assert_array_equal(arrays[f"g1/{record.location}/{below}"], truth)
    else:
        pack = arrays[f"g1/{record.location}/labels"]
        assert_array_equal(pack[record.offset :][: truth.size], truth.ravel())


def test_plain_zarr_reads_every_node_for_points(tmp_path, out, client):
    rows, truth = blobs(0, 300, [[0, 0], [12, 0]])
    frame = pd.DataFrame(rows, columns=["x", "y"]).assign(tag=[f"é{n}" for n in range(300)])
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    label(path, out, client=client, id_column="tag", probabilities=True, log_density=True)
    arrays = arrays_by_plain_zarr(out)
    assert_array_equal(arrays["g1/tables/a.csv/labels"], truth + 1)
    assert arrays["g1/tables/a.csv/ids"].tolist() == frame.tag.tolist()
    assert arrays["g1/tables/a.csv/probabilities"].shape == (300, 2)
    assert arrays["g1/tables/a.csv/log_density"].shape == (300,)
    attributes = zarr.open_group(out / "g1/tables/a.csv", mode="r").attrs
    assert (set(attributes), attributes["id_column"]) == ({"layers", "id_column"}, "tag")
