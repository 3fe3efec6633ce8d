"""The dashboard of a live run, in Chromium."""

import shutil

import pytest
from runs import Gate, dashboard_of, finish, running

pytestmark = pytest.mark.service
_OFFLINE = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def test_ebem_page_shows_the_live_run(photos, out, tmp_path, monkeypatch):
    from playwright.sync_api import expect, sync_playwright

    gate, errors = Gate(tmp_path, monkeypatch), []
    with running("segment", photos, "-o", out) as process, sync_playwright() as playwright:
        link = dashboard_of(process)
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=_OFFLINE
        )
        page = browser.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"{link}/status")
        page.get_by_role("link", name="Ebem").click()
        gate.wait(process)
        for text in ("Labelling", "4", "0 of 6", "Log-likelihood", "Gaussianity", "Images done"):
            expect(page.get_by_text(text, exact=True)).to_be_visible(timeout=60_000)
        sources = "Bokeh.documents[0].all_models"
        page.wait_for_function(f"[...{sources}].some(model => model.data?.k?.at(-1) === 4)")
        page.screenshot(path=tmp_path / "page.png")
        browser.close()
        gate.open()
        finish(process)
    assert not errors
