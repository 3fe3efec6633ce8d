"""The file layer: what is hidden of a URL, and what is no file."""

import functools
import http.server
import os
import threading

import pytest

from ebem_dist import EbemError, fs


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:pass/word@host/a.png?sig=1", "https://host/a.png"),
        ("http://host:8000/icon@2x.png", "http://host:8000/icon@2x.png"),
        ("s3://bucket/icon@2x.png", "s3://bucket/icon@2x.png"),
        ("abfs://box@account.dfs.example/a.png", "abfs://box@account.dfs.example/a.png"),
        ("sftp://me@host/a.png", "sftp://host/a.png"),
        ("https://host/a b.png?X-Amz-Signature=secret", "https://host/a b.png"),
        ("cannot read https://host/a b.png?sig=secret now", "cannot read https://host/a b.png now"),
        ("https://host/a.png?secret", "https://host/a.png"),
        ("/data/why?a=b.png", "/data/why?a=b.png"),
    ],
)
def test_redaction(url, shown):
    assert fs.redact(url) == shown


def test_a_query_tells_urls_apart_but_a_signature_does_not():
    first, again, other = (
        f"https://host/get?{q}" for q in ("id=1&sig=a&se=1", "se=2&sig=b&id=1", "id=2&sig=a")
    )
    assert fs.query_digest(first) == fs.query_digest(again) != fs.query_digest(other)
    assert fs.query_digest("https://host/a.png?X-Amz-Signature=a&X-Amz-Date=1") == ""


def test_a_named_pipe_is_refused_and_not_waited_for(tmp_path):
    os.mkfifo(pipe := tmp_path / "a.png")
    for read in (fs.open_binary, fs.read_bytes):
        with pytest.raises(EbemError, match="is a pipe"):
            read(str(pipe))


def test_a_large_file_from_a_server_that_knows_no_ranges(tmp_path):
    (tmp_path / "a.bin").write_bytes(data := os.urandom(1 << 20))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.bin"
        try:
            with fs.open_binary(url) as file:
                file.seek(700_000)
                assert file.read(9) == fs.read(url, 700_000, 700_009) == data[700_000:700_009]
            assert fs.read(url, -4) == data[-4:]
        finally:
            server.shutdown()


def test_a_held_file_is_fetched_once_and_then_let_go(tmp_path):
    (path := tmp_path / "a").write_bytes(b"old")
    with fs.reading_once([str(path)]):
        assert fs.read_bytes(str(path)) == b"old"
        path.write_bytes(b"new")
        assert fs.open_binary(str(path)).read() == b"old"
    assert fs.read_bytes(str(path)) == b"new"
