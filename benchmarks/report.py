"""The report of a store of 100,000 images: its size, and the time for Chromium to open it.

The store is real for the photographs in DATA/bsds500. Its manifest is then extended by
records that reuse their pixels and have shares of their own.
"""

import argparse
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from ebem_dist import open_store, segment, write_report
from ebem_dist.store.folder import Folder
from ebem_dist.store.root import Root
from ebem_dist.store.segments import to_lines


def enlarged(store, count):
    real, rng, copies = list(store.records.values()), np.random.default_rng(0), []
    for number in range(count - len(real)):
        record = real[number % len(real)]
        counts = (record.counts * rng.uniform(0.5, 1.5, len(record.counts))).astype(int)
        name = f"day {number // 500}/{rng.integers(1 << 32):08x}.jpg"
        copies.append(replace(record, name=name, counts=tuple(counts.tolist())))
    with Root.writing(Folder.at(store.url), store.kind) as root:
        root.append(to_lines(copies))
    return open_store(store.url)


def seconds_to_open(browser, path):
    """Until the table has its rows and its first thumbnail."""
    page = browser.new_page()
    started = time.perf_counter()
    page.goto(path.as_uri())
    page.locator("#inputs tbody canvas").first.wait_for()
    seconds = time.perf_counter() - started
    listed = page.locator("#count").inner_text()
    page.close()
    return seconds, listed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=100_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        store = segment(arguments.data / "bsds500/images", Path(folder, "out.zarr"))
        store = enlarged(store, arguments.images)
        started = time.perf_counter()
        path = write_report(store, Path(folder, "report.html"))
        print(
            f"Written in {time.perf_counter() - started:.1f} s: {path.stat().st_size / 1e6:.1f} MB"
        )
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"),
                args=["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"],
            )
            for _ in range(3):
                print("Opened in {:.2f} s, showing {}".format(*seconds_to_open(browser, path)))


if __name__ == "__main__":
    main()
