"""The dashboard's EBEM page: the state of the run, and the path of its fit."""

from html import escape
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
from tornado.ioloop import IOLoop

_CURVES = {
    "k": "Components (K)",
    "log_likelihood": "Log-likelihood per point",
    "gaussianity": "Gaussianity (0 is Gaussian)",
}
_TILE = (
    '<div style="display:inline-block;margin:12px 48px 12px 12px"><div style="color:#666">{}</div>'
    '<div style="font-size:26px">{}</div></div>'
)


def add(scheduler: Scheduler, name: str) -> None:
    variables = template_variables(scheduler)
    variables["pages"].insert(1, name)  # The list that every page's menu shows.
    application = BokehApplication({f"/{name}": _document}, scheduler, "", variables)
    scheduler.http_application.add_application(application)
    application.initialize(IOLoop.current())
    application.start()


def _document(scheduler: Scheduler, extra: dict[str, Any], document: Document) -> None:
    monitor: Any = scheduler.plugins["ebem"]
    tiles, source = Div(sizing_mode="stretch_width"), ColumnDataSource()

    def update() -> None:
        tiles.text = _tiles(monitor.figures)
        series = {name: [step[name] for step in monitor.steps] for name in _CURVES}
        source.data = series | {"step": list(range(1, len(monitor.steps) + 1))}

    update()
    plots = [_plot(source, name, title) for name, title in _CURVES.items()]
    document.add_root(
        column(tiles, row(*plots, sizing_mode="stretch_width"), sizing_mode="stretch_width")
    )
    document.add_periodic_callback(update, 500)
    document.title, document.theme = "Dask: EBEM", BOKEH_THEME
    document.template = env.get_template("simple.html")
    document.template_variables.update(extra)


def _plot(source: ColumnDataSource, name: str, title: str) -> Any:
    plot = figure(title=title, x_axis_label="step of the fit", height=380, toolbar_location=None)
    plot.sizing_mode = "stretch_width"
    plot.line("step", name, source=source, line_width=2)
    plot.scatter("step", name, source=source, size=6)
    return plot


def _tiles(figures: dict[str, Any]) -> str:
    def shown(name: str, form: str = ",") -> str:
        return "–" if figures.get(name) is None else format(figures[name], form)

    tiles = {
        "Stage": escape(figures.get("stage", "Starting")),
        "K": shown("k"),
        "Log-likelihood": shown("log_likelihood", ".4f"),
        "Gaussianity": shown("gaussianity", ".3f"),
        f"{escape(figures.get('inputs_unit', 'inputs')).capitalize()} done": (
            f"{shown('inputs_done')} of {shown('inputs')}"
        ),
        "Failed": shown("inputs_failed"),
    }
    return "".join(_TILE.format(*tile) for tile in tiles.items())
