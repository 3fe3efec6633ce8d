"""Store format 2, as docs/store.md gives it.

A release that writes something else takes a new format number, and must still open this one.
"""

import json
import re
import warnings
from pathlib import Path

import pandas as pd
import pytest
import zarr
from conftest import picture
from naive import blobs
from numpy.testing import assert_array_equal

from ebem_dist import EbemError, label, open_store, segment
from ebem_dist.store.folder import escape
from ebem_dist.store.records import Record

PAGE = (Path(__file__).parents[2] / "docs/store.md").read_text()


def test_a_later_format_is_refused(photos, out, client):
    segment(photos, out, client=client)
    root = zarr.open_group(out)
    root.attrs["ebem"] = root.attrs["ebem"] | {"format": 3}
    with pytest.raises(EbemError, match=r"format 3.*Upgrade"):
        open_store(out)


def test_all_that_is_written_is_documented_and_reads_as_the_page_says(
    photos, out, client, monkeypatch
):
    monkeypatch.chdir(out.parent)
    segment(photos, out, client=client)
    root = zarr.open_group(out, mode="r")
    [(_, run)] = root["runs"].groups()
    generation, model = root["g1"], root["g1/model"]
    written = [
        root.attrs["ebem"],
        generation.attrs,
        generation.attrs["labels"][0],
        model,
        model.attrs,
    ]
    written += [run.attrs, run.attrs["counts"], Record.__dataclass_fields__]
    assert {key for keys in written for key in keys} - set(re.findall(r"`(\w+)`", PAGE)) == set()
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], names := {})
    assert_array_equal(names["labels"], picture(0)[1] + 1)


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
    assert (set(attributes), attributes["id_column"]) == (
        {"layers", "id_column", "checksum"},
        "tag",
    )
