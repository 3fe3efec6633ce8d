"""A report in Chromium."""

import shutil

import pytest

from ebem_dist import segment, write_report

pytestmark = pytest.mark.service
SCRIPT = "<script>alert(1)</script>.png"


def test_a_report_loads_with_no_error_and_no_request(photos, out, tmp_path, client):
    from playwright.sync_api import sync_playwright

    (photos / SCRIPT).parent.mkdir()
    (photos / "0.png").rename(photos / SCRIPT)
    url = write_report(segment(photos, out, client=client), tmp_path / "report.html").as_uri()
    faults, requests = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND"],
        )
        page = browser.new_page(viewport={"width": 400, "height": 800})
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 2 + 4 + 6 * 3
        assert all(widths)
        assert SCRIPT in page.locator("h3").all_inner_texts()
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        browser.close()
    assert not faults
    assert [one for one in requests if not one.startswith("data:")] == [url]
