"""The report's own figures, each as a data URL."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.cluster.hierarchy import dendrogram

from ebem_dist.arrays import Array
from ebem_dist.display.embedding import figure_url
from ebem_dist.display.plots import BLUE, ORANGE, number_places, plain_axes, plot_model
from ebem_dist.model.label import Label
from ebem_dist.model.record import FittedModel

_MOST_DOTS = 20_000
TREE_BOX = (0.02, 0.2, 0.96, 0.78)
"""Left, bottom, width and height of the tree in its figure, on which the page draws the cut."""


def histogram(counts: Mapping[int, int], what: str) -> str:
    """How many images have each number of components or regions."""

    def draw(ax: Axes) -> None:
        plain_axes(ax).bar(list(counts), list(counts.values()), color=BLUE)
        ax.set(xlabel=what, ylabel="images", xlim=(0.3, max(8, *counts) + 0.7))
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

    return figure_url(draw, (4.8, 2.6))


def pair(names: Sequence[str], rows: Array, numbers: Array, labels: Sequence[Label]) -> str:
    """(n, 2) rows as dots in the colours of their label `numbers`."""
    known = np.flatnonzero(np.isfinite(rows).all(axis=1))
    chosen = np.random.default_rng(0).permutation(known)[:_MOST_DOTS]
    rows, (present, owners) = rows[chosen], np.unique(numbers[chosen], return_inverse=True)
    colours = {label.number: label.colour for label in labels}

    def draw(ax: Axes) -> None:
        plain_axes(ax).set_xlabel(names[0], parse_math=False)
        ax.set_ylabel(names[1], parse_math=False)
        if not len(rows):
            return
        dots = to_rgba_array([colours[number] for number in present], 0.7)[owners]
        size = np.clip(20_000 / len(rows), 2, 16)
        ax.scatter(rows[:, 0], rows[:, 1], size, dots, linewidths=0, rasterized=True)
        centres = np.array([np.median(rows[owners == i], axis=0) for i in range(len(present))])
        # A few far rows must not squeeze the rest into a corner.
        ends = np.r_[np.quantile(rows, [0.002, 0.998], axis=0), centres]
        margin = np.ptp(ends, axis=0) / 12
        extent = np.column_stack([ends.min(axis=0) - margin, ends.max(axis=0) + margin])
        if margin.all():
            ax.set(xlim=extent[0], ylim=extent[1])
        number_places(ax, present, centres, extent)

    return figure_url(draw, (3.8, 3.4))


def bare_cloud(fitted: FittedModel) -> str:
    def draw(ax: Axes) -> None:
        plot_model(fitted, ax=ax).set_axis_off()
        for text in list(ax.texts):
            text.remove()

    return figure_url(draw, (2.8, 2.3))


def tree(linkage: Array, count: int, tips: Sequence[tuple[str, str]]) -> str:
    """The top of a tree of heights up to 1, down to `count` tips.

    `tips` has, for each leaf, the text and colour of the tip that holds it.
    """

    def draw(ax: Axes) -> None:
        found = dendrogram(linkage, count, "lastp", no_plot=True)
        for across, heights in zip(found["icoord"], found["dcoord"], strict=True):
            ax.plot(across, heights, color="black", linewidth=1.2)
        for index, node in enumerate(found["leaves"]):
            while node >= len(tips):
                node = int(linkage[node - len(tips), 0])
            text, colour = tips[node]
            ax.plot(10 * index + 5, 0, "s", color=colour, markersize=9, clip_on=False)
            style: dict[str, Any] = {"ha": "center", "va": "top", "size": 9}
            style["rotation"] = 90 if count > 8 else 0
            ax.annotate(text, (10 * index + 5, 0), (0, -9), textcoords="offset points", **style)
        ax.set(xlim=(0, 10 * count), ylim=(0, 1), position=TREE_BOX)
        ax.set_axis_off()

    return figure_url(draw, (5.2, 3.2))


def object_sizes(histograms: Any, labels: Sequence[Label]) -> str:
    """From a frame with a row for each label and bin of diameters, all in one unit."""
    colours = {label.number: label.colour for label in labels}

    def draw(ax: Axes) -> None:
        for number, bins in histograms.groupby("label"):
            middles = np.sqrt(bins["low"] * bins["high"])
            ax.plot(middles, bins["objects"], ".-", color=colours.get(number, BLUE))
        across = f"equivalent diameter ({histograms['unit'].iloc[0]})"
        plain_axes(ax).set(xscale="log", yscale="log", ylabel="objects")
        ax.set_xlabel(across, parse_math=False)

    return figure_url(draw)


def shares_by_run(dates: Sequence[str], shares: Array, labels: Sequence[Label]) -> str:
    """(runs, labels) shares, stacked."""

    def draw(ax: Axes) -> None:
        edges, tops = np.arange(len(dates) + 1) - 0.5, shares.cumsum(axis=1)
        for label, top, share in zip(labels, tops.T, shares.T, strict=True):
            ax.stairs(top, edges, baseline=top - share, fill=True, color=label.colour)
        _by_run(ax, dates, "share of the run's data")
        ax.set_ylim(0, 1)

    return figure_url(draw)


def drift_by_run(dates: Sequence[str], shares: Sequence[float]) -> str:
    def draw(ax: Axes) -> None:
        ax.bar(range(len(dates)), shares, color=ORANGE)
        _by_run(ax, dates, "inputs that drift")
        ax.set_ylim(0, max(0.1, *shares))

    return figure_url(draw)


def _by_run(ax: Axes, dates: Sequence[str], what: str) -> None:
    ticks = range(0, len(dates), -(-len(dates) // 6))
    plain_axes(ax).set_xticks(ticks, [dates[i] for i in ticks], rotation=30, ha="right")
    ax.set(xlim=(-0.5, len(dates) - 0.5), ylabel=what)
    ax.yaxis.set_major_formatter(PercentFormatter(1, 0))
