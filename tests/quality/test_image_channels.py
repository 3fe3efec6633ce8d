"""Whole jobs on images whose channels differ in order, scale or what they lack."""

import numpy as np
import pytest
import tifffile
import zarr
from conftest import picture
from image_files import entry_for, write_raster
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score

from ebem_dist import fs, segment
from ebem_dist.errors import InputChanged
from ebem_dist.jobs.images.inputs import open_input
from ebem_dist.sources.images.header import ReadOptions
from ebem_dist.windows import cut

IMAGE, TRUTH = picture(0)
BANDS = IMAGE.transpose(2, 0, 1)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def write_named(path, names, planes):
    notes = {"axes": "CYX", "Channel": {"Name": names}}
    tifffile.imwrite(path, planes.astype("u2"), photometric="minisblack", metadata=notes)


@pytest.mark.filterwarnings("ignore:1 inputs? failed")
def test_channels_match_by_name_or_the_image_is_refused(folder, out, tmp_path, client):
    for name in "ab":
        write_named(folder / f"{name}.ome.tif", ["DAPI", "GFP", "RFP"], BANDS)
    write_named(folder / "turned.ome.tif", ["rfp", "gfp", "dapi"], BANDS[::-1])
    write_named(folder / "z.ome.tif", ["DAPI", "GFP", "Cy5"], BANDS)
    store = segment(folder, out, client=client, k=4)
    assert_array_equal(store.labels("turned.ome.tif"), store.labels("a.ome.tif"))
    assert "no channel RFP" in store.failures["z.ome.tif"]
    numbered = segment(folder, tmp_path / "numbered", client=client, k=4, channels="1,2,3")
    assert_array_equal(numbered.labels("z.ome.tif"), numbered.labels("a.ome.tif"))


def test_a_sixteen_bit_image_among_eight_bit_ones(folder, out, client):
    for name in "abcdefghijklmnopq":
        tifffile.imwrite(folder / f"{name}.tif", IMAGE[:16, :16])
    segment(folder, out, client=client, k=2)
    tifffile.imwrite(folder / "deep.tif", IMAGE[:16, :16] * np.uint16(257))
    store = segment(folder, out, client=client)
    assert_array_equal(store.labels("deep.tif"), store.labels("a.tif"))


def test_an_empty_band_and_a_gap_in_another_void_no_pixel(folder, out, client):
    bands = np.concatenate([BANDS, np.full((1, *TRUTH.shape), -32768)]).astype("i2")
    bands[1, :8], bands[:, -1] = -32768, -32768
    write_raster(folder / "a.tif", bands, nodata=-32768)
    write_raster(folder / "b.tif", bands[:, 8:-1], nodata=-32768)
    labels = segment(folder, out, client=client).labels("a.tif")[...]
    assert adjusted_rand_score(TRUTH[:-1].ravel(), labels[:-1].ravel()) == 1
    assert not labels[-1].any()


def test_only_the_chosen_bands_decide_what_is_no_data(folder, out, client):
    bands = BANDS.astype("u2") + 1
    bands[0, :8], bands[1, 8:16] = 0, 0
    write_raster(folder / "a.tif", bands, nodata=0)
    labels = segment(folder, out, client=client, channels="1", k=2).labels("a.tif")[...]
    assert_array_equal(labels > 0, bands[0] > 0)


def test_a_zarr_input_is_listed_again_only_by_its_last_task(folder, monkeypatch):
    array = zarr.create_array(folder / "a.zarr", data=IMAGE[..., 0], chunks=(16, 16))
    image, listings, children = open_input(entry_for(folder), ReadOptions()), [], fs.names_in
    monkeypatch.setattr(fs, "names_in", lambda path: listings.append(path) or children(path))
    *others, last = cut(array.shape, array.chunks)
    for window in others:
        list(image.read([window]))
    assert not listings
    array[:16] = 7
    with pytest.raises(InputChanged):
        list(image.read([last]))
