"""The Dask dashboard, loaded when someone first looks at it: its imports take a second."""

from typing import Any

from distributed import Scheduler
from tornado import web


async def attach(scheduler: Scheduler) -> str:
    """Returns the dashboard's link."""
    application = scheduler.http_application

    class Wake(web.RequestHandler):
        def get(self) -> None:
            from distributed.dashboard.scheduler import connect

            if sleeper in application.applications:
                application.applications.remove(sleeper)
                connect(application, scheduler.http_server, scheduler)
            self.redirect("/" + str(self.request.uri).lstrip("/\\"))

    sleeper = web.Application([(r".*", Wake)])
    application.add_application(sleeper)
    server: Any = scheduler.http_server
    return f"http://{server.address}:{server.port}/status"
