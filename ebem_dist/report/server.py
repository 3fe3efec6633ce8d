"""`ebem view`: the report with every input, served to this machine's user alone."""

import asyncio
import math
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

from tornado import httpserver, netutil, web

from ebem_dist.analysis.evaluation import Evaluation
from ebem_dist.display.previews import SIDE, Preview
from ebem_dist.engine.decoders import quiet_decoders
from ebem_dist.errors import UsageError
from ebem_dist.report import viewer
from ebem_dist.report.inputs import InputTable
from ebem_dist.report.page import page_html
from ebem_dist.result import Store, damaged

_LOOPBACK = "127.0.0.1"
_MOST_SIDE = 2048


class _Guarded(web.RequestHandler):
    def set_default_headers(self) -> None:
        self.set_header("Cache-Control", "no-store")
        self.set_header("Referrer-Policy", "no-referrer")
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("X-Frame-Options", "DENY")

    def prepare(self) -> None:
        """The Host check stops other sites that point a name here; the token, other users."""
        given, token = self.get_query_argument("token", ""), self.settings["token"]
        local = self.request.host_name in (_LOOPBACK, "localhost")
        if not (local and secrets.compare_digest(given.encode(), token.encode())):
            self.set_status(403)
            self.finish("Open the link that <code>ebem view</code> printed, with its token.")


class _Page(_Guarded):
    def get(self) -> None:
        self.write(self.settings["page"])


class _Picture(_Guarded):
    async def get(self) -> None:
        """An input is asked for by its row in the table, so no request can name a file."""
        try:
            row = int(self.get_query_argument("row"))
            side = int(self.get_query_argument("side", str(SIDE)))
            plane = [int(text) for text in self.get_query_arguments("plane")]
            box = [int(text) for text in self.get_query_arguments("box")]
            pictures = self.settings["pictures"]
            self.write(await pictures.read(row, side, plane[0] if plane else None, box))
        except ValueError:
            self.send_error(400)


class _Pictures:
    def __init__(self, store: Store, table: InputTable) -> None:
        done = [record for record in table.records if record.location]
        self._store, self._records = store, done if store.kind == "images" else []
        self._threads = ThreadPoolExecutor(2)  # Each may hold a whole decoded image.
        self._preview = lru_cache(16)(lambda row: Preview(store, self._records[row].name))

    async def read(self, row: int, side: int, plane: int | None, box: list[int]) -> dict[str, Any]:
        """Without a plane, the overview. Raises ValueError for what the store does not have."""
        if not (0 <= row < len(self._records) and 1 <= side <= _MOST_SIDE):
            raise ValueError("there is no such picture")
        window = None if plane is None else viewer.window_of(self._records[row], plane, box)

        @quiet_decoders()
        def read() -> dict[str, Any]:
            try:
                seen: Preview = self._preview(row)
                view = seen.view(window, side) if window else seen.overview
                return viewer.picture(self._store, seen, [view], math.inf)
            except Exception as error:  # A damaged chunk raises whatever its codec does.
                return viewer.unreadable(damaged(self._store, error))

        return await asyncio.wrap_future(self._threads.submit(read))


async def serve(
    store: Store, scores: Evaluation | None, port: int, announce: Callable[[str], Any]
) -> None:
    """Serve until cancelled. `announce` is given the link, once it works."""
    try:
        sockets = netutil.bind_sockets(port, _LOOPBACK)
    except OSError as error:
        raise UsageError(
            f"Cannot use port {port}: {error.strerror}. Give another --port."
        ) from None
    table, token = InputTable.of(store), secrets.token_urlsafe(24)
    application = web.Application(
        [("/", _Page), ("/picture", _Picture)],
        page=await asyncio.to_thread(page_html, store, table, scores, math.inf),
        pictures=_Pictures(store, table),
        token=token,
        log_function=lambda _: None,  # Each line would hold the token.
    )
    server = httpserver.HTTPServer(application, max_body_size=1024)
    server.add_sockets(sockets)
    announce(f"http://{_LOOPBACK}:{sockets[0].getsockname()[1]}/?token={token}")
    try:
        await asyncio.Event().wait()
    finally:
        server.stop()
