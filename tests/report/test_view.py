"""The server of `ebem view`, and the windows that it reads."""

import asyncio
import base64
import json
import queue
import socket
import threading
import zlib
from contextlib import suppress
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from report_stores import write_slide

from ebem_dist import segment
from ebem_dist.display import previews
from ebem_dist.errors import UsageError
from ebem_dist.report.server import serve


@pytest.fixture(scope="module")
def slide(tmp_path_factory, client):
    folder = tmp_path_factory.mktemp("slide")
    pixels = write_slide(folder / "slide.tif", 2304)
    return segment(folder / "slide.tif", folder / "out.zarr", client=client, k=4), pixels


@pytest.fixture(scope="module")
def link(slide):
    links, loop = queue.SimpleQueue(), asyncio.new_event_loop()
    task = loop.create_task(serve(slide[0], None, 0, links.put))

    def run():
        with suppress(asyncio.CancelledError):
            loop.run_until_complete(task)

    (thread := threading.Thread(target=run)).start()
    yield urlsplit(links.get(timeout=120))
    loop.call_soon_threadsafe(task.cancel)
    thread.join()


def get(link, target, **headers):
    connection = HTTPConnection(link.hostname, link.port)
    connection.request("GET", target.replace("TOKEN", link.query), headers=headers)
    reply = connection.getresponse()
    return reply.status, reply.read().decode()


def test_only_the_printed_link_opens_the_page(link):
    assert link.hostname == "127.0.0.1"
    assert get(link, "/?TOKEN")[0] == get(link, "/?TOKEN", Host="localhost:9000")[0] == 200
    for target in ("/", "/?token=", "/?token=%C3%A9", "/picture?row=0"):
        assert get(link, target)[0] == 403
    assert get(link, "/?TOKEN", Host="other.example")[0] == 403


@pytest.mark.parametrize(
    "query",
    ["row=1", "row=-1", "row=slide.tif", "row=0&side=9999", "row=0&plane=1", "row=0&plane=0&box=1"],
)
def test_it_serves_nothing_but_the_pictures_of_the_store(link, query):
    assert get(link, f"/picture?TOKEN&{query}")[0] == 400
    assert get(link, "/zarr.json?TOKEN")[0] == 404


def test_a_window_comes_at_full_resolution(link, slide):
    box = "box=1001&box=2003&box=1100&box=2304"
    (patch,) = json.loads(get(link, f"/picture?TOKEN&row=0&plane=0&{box}")[1])["patches"]
    labels = np.frombuffer(zlib.decompress(base64.b64decode(patch["labels"])), "<u4")
    assert_array_equal(labels.reshape(patch["shape"]), slide[0].labels()[1001:1100, 2003:])


@pytest.mark.parametrize("side", [70, 300, 600, 2000])
def test_any_view_is_the_image_at_even_steps(slide, side, monkeypatch):
    monkeypatch.setattr(previews, "_AT_ONCE", 2_000_000)
    monkeypatch.setattr("ebem_dist.display.originals.Original.overview", lambda *_: None)
    store, pixels = slide
    view = previews.Preview(store, "slide.tif").view((slice(37, 2001), slice(1003, 2304)), side)
    step = round((2001 - 37) / len(view.labels))
    assert max(view.labels.shape) <= side + 1
    assert_array_equal(view.labels, store.labels()[view.window][::step, ::step])
    assert_array_equal(view.values, pixels[view.window][::step, ::step])


def test_a_large_window_comes_from_the_files_own_pyramid(slide, monkeypatch):
    monkeypatch.setattr(previews, "_AT_ONCE", 0)
    monkeypatch.setattr("ebem_dist.display.originals.Original.read", None)
    seen = previews.Preview(slide[0], "slide.tif", 576)
    assert_array_equal(seen.overview.values, slide[1][::4, ::4])
    view = seen.view((slice(512, 1536), slice(1024, 2048)), 256)
    assert_array_equal(view.values, slide[1][512:1536:4, 1024:2048:4])


def test_a_port_in_use_is_named(slide):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UsageError, match="--port"):
        asyncio.run(serve(slide[0], None, taken.getsockname()[1], print))
