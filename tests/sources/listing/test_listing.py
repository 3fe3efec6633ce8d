"""Finding and naming inputs."""

import json
import os
from pathlib import Path

import cloudpickle
import fsspec
import pytest
import zarr

from ebem_dist import columns, fs
from ebem_dist.errors import InputError
from ebem_dist.sources.images.finding import find_images
from ebem_dist.sources.images.header import ReadOptions
from ebem_dist.sources.images.registry import SUFFIXES as IMAGE_SUFFIXES
from ebem_dist.sources.images.stacks import combine
from ebem_dist.sources.listing import listing, walk
from ebem_dist.sources.listing.entry import unchanged
from ebem_dist.sources.listing.search import find
from ebem_dist.sources.tables.registry import POINT_SUFFIXES


@pytest.fixture(autouse=True, params=["whole", "in parts"])
def sizes(request, monkeypatch):
    """Each test runs again as if its few files were millions, shared among tasks."""
    if request.param == "in parts":
        monkeypatch.setattr(walk, "IN_TASK", 1)
        monkeypatch.setattr(listing, "BLOCK", 2)
        monkeypatch.setattr(columns, "LARGE", 0)


def backwards(function, items, *shared):
    """A Spread whose tasks share no objects with the caller, and finish in another order."""
    calls = [cloudpickle.loads(cloudpickle.dumps((item, *shared))) for item in items]
    return [function(*call) for call in calls[::-1]][::-1]


def make(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(b"pixels")


def listed(*inputs, suffixes=IMAGE_SUFFIXES, **options):
    return list(find([str(path) for path in inputs], suffixes, spread=backwards, **options))


def names(*inputs, **options):
    return [entry.name for entry in listed(*inputs, **options)]


def test_each_image_is_listed_under_its_own_name(tmp_path):
    images = ["a.jpg", "a.png", "IMG.JPG", "_DSC1.jpg", "é x/b..c.tif", "zarr.json/d.png"]
    make(tmp_path, *images, "e/zarr.json")
    assert names(tmp_path) == sorted(images)


def test_junk_and_results_are_passed_over(tmp_path):
    make(tmp_path, "a.jpg", ".DS_Store", "._a.jpg", "Thumbs.db", "notes.txt", "__MACOSX/a.jpg")
    make(tmp_path, ".cache/a.jpg", "masks/a.png", "old/preview.png")
    zarr.create_group(tmp_path / "old", attributes={"ebem": {}})
    assert names(tmp_path, skip=[str(tmp_path / "masks")]) == ["a.jpg"]
    assert names(tmp_path / "old") == []


def test_tables_are_found_without_job_markers(tmp_path):
    make(tmp_path, "p-0.parquet", "b.CSV.gz", "c.txt", "_SUCCESS", "_temporary/p-1.parquet")
    assert names(tmp_path, suffixes=POINT_SUFFIXES) == ["b.CSV.gz", "c.txt", "p-0.parquet"]
    assert names(tmp_path / "c.txt", suffixes=POINT_SUFFIXES) == ["c.txt"]


def test_links_give_each_image_once(tmp_path):
    make(tmp_path, "in/real/a.jpg", "outside/b.jpg", "beside.jpg")
    root = tmp_path / "in"
    links = {"real/loop": "..", "up": "..", "alias": "real", "far": "../outside"}
    for link, target in {**links, "copy.jpg": "real/a.jpg"}.items():
        (root / link).symlink_to(target)
    assert names(root) == ["far/b.jpg", "real/a.jpg"]


@pytest.mark.parametrize(
    ("links", "taken"), [(("a/x", "z"), "z"), (("a/x", "b/x"), "b/x"), (("a/x", "a/y"), "a/x")]
)
def test_a_folder_with_several_links_keeps_the_name_that_stores_have(tmp_path, links, taken):
    make(tmp_path, "outside/1.jpg", "in/a/.keep", "in/b/.keep")
    for link in links:
        (tmp_path / "in" / link).symlink_to(tmp_path / "outside")
    assert names(tmp_path / "in") == [f"{taken}/1.jpg"]


def test_a_broken_link_is_listed_and_explained(tmp_path):
    (tmp_path / "a.jpg").symlink_to("gone.jpg")
    (entry,) = listed(tmp_path)
    with pytest.raises(InputError, match=r"broken link to gone\.jpg"):
        fs.read_bytes(entry.paths[0])


def test_several_roots_are_told_apart(tmp_path):
    make(tmp_path, "a/img/1.png", "b/img/1.png", "c/1.png")
    roots = [tmp_path / "a/img", tmp_path / "b/img", tmp_path / "c"]
    assert names(*roots) == ["a/img/1.png", "b/img/1.png", "c/1.png"]
    assert len(names(tmp_path, tmp_path / "c", tmp_path / "c/1.png")) == 3


@pytest.mark.parametrize("data", ["a.tif", "a.png", "a.img"])
def test_a_file_named_along_with_its_envi_header_is_one_input(tmp_path, data):
    make(tmp_path, data, "b.png")
    (tmp_path / f"{data}.hdr").write_text("ENVI\n")
    found = find_images([str(path) for path in tmp_path.iterdir()], ReadOptions())
    assert [entry.name for entry in found] == [f"{data}.hdr", "b.png"]


def test_named_files_are_taken_whatever_they_are_called(tmp_path):
    make(tmp_path, "scan.001", "b[1].png")
    assert names(tmp_path / "scan.001", tmp_path / "b[1].png") == ["b[1].png", "scan.001"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.png", ["top.png"]),
        ("day*/*.png", ["day1/a.png"]),
        ("**/*.png", ["day1/a.png", "day1/deep/b.png", "top.png"]),
        ("day?", ["day1/a.png", "day1/deep/b.png"]),
        ("*/*.raw", ["day1/c.raw"]),
        ("night*", []),
    ],
)
def test_globs_name_from_their_fixed_part(tmp_path, pattern, expected):
    make(tmp_path, "top.png", "day1/a.png", "day1/deep/b.png", "day1/c.raw")
    assert names(tmp_path / pattern) == expected


@pytest.mark.parametrize("mark", ["", "@"])
def test_a_list_keeps_its_names_as_it_grows(tmp_path, mark):
    make(tmp_path, "job/img/a.png", "other/b.png")
    path = tmp_path / "job/list.txt"
    path.write_text("\ufeff# first night\r\nimg/a.png\r\n\r\n")
    assert names(f"{mark}{path}") == ["img/a.png"]
    path.write_text(f"img/a.png\n{tmp_path}/other/b.png\n")
    assert set(names(f"{mark}{path}")) == {"img/a.png", f"{tmp_path}/other/b.png".lstrip("/")}


def test_patterns_match_names_and_folders(tmp_path):
    make(tmp_path, "a/x.png", "a/x_mask.png", "a/masks/x.png", "b/x.jpg")
    assert names(tmp_path, exclude=["masks", "*_mask.png"]) == ["a/x.png", "b/x.jpg"]
    assert names(tmp_path, include=["*.jpg", "a/masks"]) == ["a/masks/x.png", "b/x.jpg"]


@pytest.mark.parametrize("path", ["gone", "gone/*.png", "gone.txt", "list.txt"])
def test_a_missing_input_is_an_error(tmp_path, path):
    (tmp_path / "list.txt").write_text("gone.png")
    with pytest.raises(InputError, match=r"gone.* does not exist"):
        names(tmp_path / path)


def test_an_unreadable_folder_is_an_error_unless_excluded(tmp_path, monkeypatch):
    make(tmp_path, "a.png", "private/b.png")
    scan = os.listdir

    def refuse(path):
        if Path(path).name == "private":
            raise PermissionError(path)
        return scan(path)

    monkeypatch.setattr(os, "listdir", refuse)
    with pytest.raises(InputError, match="private is denied"):
        names(tmp_path)
    assert names(tmp_path, exclude=["private"]) == ["a.png"]


@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_array_is_one_entry_that_notices_chunks(tmp_path, version):
    path = tmp_path / "a.zarr"
    array = zarr.create_array(path, shape=(4, 4), chunks=(2, 2), dtype="u1", zarr_format=version)
    array[:] = 1
    for chunk in path.rglob("*"):
        os.utime(chunk, (1, 1))
    (entry,) = listed(tmp_path)
    assert [entry] == listed(path)
    assert entry.name == "a.zarr"
    assert unchanged(entry)
    array[3, 3] = 2
    assert not unchanged(entry)


def test_a_plate_is_searched_for_its_images(tmp_path):
    plate = zarr.create_group(tmp_path / "p.zarr")
    image = plate.create_group("A/1", attributes={"ome": {"multiscales": []}})
    image.create_array("0", shape=(2, 2), dtype="u1")
    assert names(tmp_path) == ["p.zarr/A/1"]


def test_bands_are_grouped_by_scene_in_natural_order(tmp_path):
    bands = ["L8_a_SR_B2.TIF", "L8_a_SR_B10.TIF", "T3_B08_10m.jp2", "T3_B8A_10m.jp2"]
    make(tmp_path, *bands, "L8_a_QA.TIF", "plot/7_nir.tif", "plot/7_red.tif", "s/B1.tif")
    scenes = combine(listed(tmp_path), "bands")
    assert {scene.name: [Path(path).name for path in scene.paths] for scene in scenes} == {
        "L8_a_QA.TIF": ["L8_a_QA.TIF"],
        "L8_a_SR": bands[:2],
        "T3_10m": bands[2:],
        "plot/7": ["7_nir.tif", "7_red.tif"],
        "s": ["B1.tif"],
    }


def test_a_volume_notices_any_changed_slice(tmp_path):
    make(tmp_path, "core/s10.tif", "core/s9.tif")
    (volume,) = combine(listed(tmp_path / "core"), "slices")
    assert (volume.name, volume.size) == ("core", 12)
    assert [Path(path).name for path in volume.paths] == ["s9.tif", "s10.tif"]
    assert unchanged(volume)
    (tmp_path / "core/s10.tif").write_bytes(b"other pixels")
    assert not unchanged(volume)
    (tmp_path / "core/s10.tif").unlink()
    assert not unchanged(volume)


def test_urls_are_listed_and_read(tmp_path):
    system, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store = json.dumps({"node_type": "group", "attributes": {"ebem": {}}}).encode()
    system.pipe({f"{root}/a/b.png": b"1", f"{root}/out/zarr.json": store, f"{root}/out/c.png": b""})
    (entry,) = listed(root)
    assert [entry] == listed(f"{root}/*/*.png")
    assert (entry.name, fs.read_bytes(entry.paths[0])) == ("a/b.png", b"1")
    assert unchanged(entry)
    system.pipe(entry.paths[0], b"22")
    assert not unchanged(entry)


@pytest.mark.parametrize("url", ["me:secret@b/a", "me:se/secret@b/a", "b/a?token=secret"])
def test_messages_hold_no_credentials(url):
    with pytest.raises(InputError, match=r"memory://b(/a)? does not exist") as caught:
        names(f"memory://{url}")
    assert "secret" not in str(caught.value)


def test_arrays_beside_ordinary_images_are_passed_over_with_a_note(tmp_path):
    make(tmp_path, "a.png", "a_seg.npy", "truth/a.mat")
    notes = []
    assert [e.name for e in find_images([str(tmp_path)], ReadOptions(), notes=notes)] == ["a.png"]
    assert "--include '*.npy'" in notes[0]
    assert [e.name for e in find_images([str(tmp_path)], ReadOptions(), include=["*.npy"])] == [
        "a_seg.npy"
    ]
