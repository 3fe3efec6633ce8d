"""Fixtures for pages in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

_OFFLINE = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_OFFLINE)


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails on an error or a dialog there, or a request to another place."""
    faults, pages = [], []

    def open_page(url, **options):
        own = ("data:", "/".join(url.split("/")[:3]) + "/" if url.startswith("http") else url)
        pages.append(page := browser.new_page(**options))
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
        for event in ("pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.goto(url)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults
