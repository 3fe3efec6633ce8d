"""The report of a store, and of originals, that lie on a real S3 server."""

import pytest
import test_service_s3
from conftest import ebem

pytestmark = pytest.mark.service
s3, buckets = test_service_s3.s3, test_service_s3.buckets


def test_a_report_from_bucket_to_file(buckets, tmp_path):
    photos, out = buckets
    for command in (("segment", photos, "-o", out), ("report", out, "-o", tmp_path / "r.html")):
        done = ebem(*command)
        assert done.returncode == 0, done.stderr
    page = (tmp_path / "r.html").read_text()
    assert all(f'"{seed}.png"' in page for seed in range(6))
    assert page.count('"original": "data:image/jpeg') == 6
    assert test_service_s3.SECRET not in page
