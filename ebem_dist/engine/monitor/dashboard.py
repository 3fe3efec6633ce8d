"""The Dask dashboard, loaded when someone first looks at it: its imports take a second."""

from distributed import Scheduler
from tornado import web


def attach(scheduler: Scheduler, adds_dashboard: bool) -> None:
    """Add the EBEM page to the scheduler's dashboard, or add both on the first request."""
    application = scheduler.http_application

    class Wake(web.RequestHandler):
        def get(self) -> None:
            from distributed.dashboard.scheduler import connect

            if sleeper in application.applications:
                application.applications.remove(sleeper)
                connect(application, scheduler.http_server, scheduler)
                _add_page(scheduler)
            self.redirect("/" + str(self.request.uri).lstrip("/\\"))

    sleeper = web.Application([(r".*", Wake)])
    if any("Bokeh" in type(other).__name__ for other in application.applications):
        _add_page(scheduler)
    elif adds_dashboard:
        application.add_application(sleeper)


def _add_page(scheduler: Scheduler) -> None:
    from ebem_dist.engine.monitor import page

    page.add(scheduler)
