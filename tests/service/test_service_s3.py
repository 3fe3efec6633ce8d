"""Runs from bucket to bucket on a real S3 server."""

import io
import os
import uuid

import numpy as np
import pytest
from conftest import ebem, write_photos
from runs import Gate, assert_true_labels, finish, running

from ebem_dist import EbemError, label, open_store, segment
from ebem_dist.store.folder import Folder
from ebem_dist.store.root import Root

pytestmark = pytest.mark.service
SECRET = "dummy-secret"


@pytest.fixture
def s3(monkeypatch):
    import s3fs

    settings = {
        "AWS_ENDPOINT_URL": os.environ["EBEM_TEST_S3"],
        "AWS_ACCESS_KEY_ID": "dummy-key",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    return s3fs.S3FileSystem(use_listings_cache=False)


@pytest.fixture
def buckets(s3, photos):
    """The URLs of a folder of photos, and of a store in another bucket."""
    source, target = (f"s3://b{uuid.uuid4().hex}" for _ in range(2))
    for bucket in (source, target):
        s3.mkdir(bucket)
    s3.put(f"{photos}/", f"{source}/photos/", recursive=True)
    return f"{source}/photos", f"{target}/out.zarr"


@pytest.mark.parametrize("layout", ["ome", "packed"])
def test_nightly_runs(s3, buckets, client, tmp_path, layout):
    source, target = buckets
    segment(source, target, client=client, layout=layout)
    assert_true_labels(target)
    s3.put(f"{write_photos(tmp_path / 'more', 1, 6)}/6.png", f"{source}/6.png")
    s3.rm(f"{source}/1.png")
    counts = segment(source, target, client=client, layout=layout, prune=True).runs[-1]["counts"]
    assert (counts["done"], counts["unchanged"], counts["gone"]) == (1, 5, 1)
    segment(source, target, client=client, layout=layout, refit=True)
    assert_true_labels(target, [0, 2, 3, 4, 5, 6])
    assert s3.du(f"{target}/g1")
    segment(source, target, client=client, prune=True)
    assert_true_labels(target, [0, 2, 3, 4, 5, 6])
    assert not s3.du(f"{target}/g1")


def test_killed_run_is_finished_and_no_credential_is_kept(s3, buckets, tmp_path, monkeypatch):
    gate, command = Gate(tmp_path, monkeypatch), ("segment", buckets[0], "-o", buckets[1])
    with running(*command) as process:
        gate.wait(process)
        with pytest.raises(EbemError, match="another run"):
            segment(*buckets)
    gate.open()
    with running(*command, "--log-json") as process:
        assert SECRET not in finish(process)
    assert_true_labels(buckets[1])
    assert not any(SECRET.encode() in data for data in s3.cat(s3.find(buckets[1])).values())


def test_point_sets(s3, buckets, client):
    source, target = buckets
    truth = np.arange(600) % 2
    rows = np.random.default_rng(0).normal(size=(600, 2)) + 20 * truth[:, None]
    np.savetxt(text := io.BytesIO(), rows, delimiter=",", header="x,y", comments="")
    s3.pipe(f"{source}/rows.csv", text.getvalue())
    label(f"{source}/rows.csv", target, client=client)
    np.testing.assert_array_equal(open_store(target).labels()[...], truth + 1)
    assert not s3.du(f"{target}/scratch")


def test_server_lets_only_one_writer_take_a_lease(buckets):
    with Root.writing(Folder.at(buckets[1]), "images") as root, pytest.raises(FileExistsError):
        (root.folder / "leases" / "1").write_group(exclusive=True)


def test_wrong_key_is_explained(buckets, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-wrong")
    done = ebem("segment", buckets[0], "-o", buckets[1])
    assert done.returncode == 1 and buckets[1] in done.stderr
    assert "Traceback" not in done.stderr and "dummy-wrong" not in done.stderr
