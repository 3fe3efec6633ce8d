"""The dashboard's EBEM page: the stages of the run, its failures, and the path of its fit."""

from functools import partial
from typing import Any

from bokeh.document import Document
from bokeh.layouts import column, row
from bokeh.models import ColumnDataSource
from bokeh.models.widgets.markups import Div
from bokeh.plotting import figure
from distributed import Scheduler
from distributed.dashboard.components.scheduler import BOKEH_THEME, env
from distributed.dashboard.core import BokehApplication
from distributed.dashboard.scheduler import template_variables
from jinja2 import Environment, PackageLoader
from tornado.ioloop import IOLoop

from ebem_dist.engine.monitor.progress import duration

_CURVES = {
    "k": "Components (K)",
    "log_likelihood": "Log-likelihood per point",
    "gaussianity": "Gaussianity (0 is Gaussian)",
}
_TEMPLATES = Environment(loader=PackageLoader("ebem_dist.engine.monitor", ""), autoescape=True)
_TEMPLATES.filters |= {"duration": duration, "number": "{:,}".format}


def add(scheduler: Scheduler, name: str, refresh: float) -> None:
    """Serve the page of the plugin with this name, beside Dask's own pages."""
    variables, root = template_variables(scheduler), scheduler.http_application
    variables["pages"].insert(1, name)  # The list that every page's menu shows.
    prefix = next(one.prefix for one in root.applications if hasattr(one, "prefix"))
    pages = {f"/{name}": partial(_document, name, refresh)}
    application = BokehApplication(pages, scheduler, prefix, variables)
    root.add_application(application)
    application.initialize(IOLoop.current())
    application.start()


def _document(
    name: str, refresh: float, scheduler: Scheduler, extra: dict[str, Any], document: Document
) -> None:
    monitor: Any = scheduler.plugins[name]
    status, source = Div(sizing_mode="stretch_width"), ColumnDataSource()
    plots = [_plot(source, key, title) for key, title in _CURVES.items()]
    curves = row(*plots, sizing_mode="stretch_width", styles={"flex-wrap": "wrap"})
    status.stylesheets = [".bk-clearfix { width: 100%; }"]

    def update() -> None:
        status.text = status_html(monitor.figures)
        series = {key: [step[key] for step in monitor.steps] for key in _CURVES}
        source.data = series | {"step": list(range(1, len(monitor.steps) + 1))}
        curves.visible = bool(monitor.steps)  # Not every run fits one shared model.

    update()
    monitor.viewers += 1
    document.add_root(column(status, curves, sizing_mode="stretch_width"))
    document.add_periodic_callback(update, round(1000 * refresh))
    # When the run's own cluster closes, the page keeps the end instead of reporting a fault.
    document.config.update(reconnect_session=False, notify_connection_status=False)
    document.title, document.theme = "Dask: EBEM", BOKEH_THEME
    document.template = env.get_template("simple.html")
    document.template_variables.update(extra)


def _plot(source: ColumnDataSource, name: str, title: str) -> Any:
    plot = figure(title=title, x_axis_label="step of the fit", height=300, toolbar_location=None)
    plot.update(sizing_mode="stretch_width", min_width=300)
    plot.line("step", name, source=source, line_width=2)
    plot.scatter("step", name, source=source, size=6)
    return plot


def status_html(figures: dict[str, Any]) -> str:
    return _TEMPLATES.get_template("status.html").render(figures)
