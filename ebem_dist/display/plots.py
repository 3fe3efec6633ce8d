"""Matplotlib figures. Given no axes, each makes a pyplot figure of its own."""

import textwrap
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.patches import Ellipse
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from ebem_dist.arrays import Array
from ebem_dist.display.embedding import HALO
from ebem_dist.display.pictures import palette
from ebem_dist.display.previews import Preview
from ebem_dist.display.text import printable
from ebem_dist.growth.result import Step
from ebem_dist.model.label import Label, distinct_colour
from ebem_dist.model.record import FittedModel, cloud_histogram

_GREYS = LinearSegmentedColormap.from_list("cloud", ["#77828f00", "#77828fff"])
BLUE, ORANGE, _FAINT = "#3580d0", "#d9630f", "#8a929c"
_MOST_NUMBERED = 40
_MOST_ROWS = 1 << 18
_Cloud = dict[str, Array]


def plot_model(
    fitted: FittedModel, rows: Any = None, ax: Axes | None = None, labels: Sequence[Label] = ()
) -> Axes:
    """The data's cloud, with each Gaussian at two standard deviations under its label number.

    More than two features are seen along their two principal directions, and one as a histogram.
    `rows` (n, d), in the mixture's units, take the place of the stored cloud.
    `labels` colour components by their class.
    """
    ax, cloud = plain_axes(ax), _cloud_of(fitted, rows)
    axes, extent, mixture = cloud["cloud_axes"], cloud["cloud_extent"], fitted.mixture
    means, covariances = mixture.means @ axes.T, axes @ mixture.covariances @ axes.T
    classes = {number: label.colour for label in labels for number in label.components}
    colours = [classes.get(n) or distinct_colour(n) for n in fitted.numbers.tolist()]
    if len(axes) == 1:
        places = _draw_curves(ax, cloud, mixture.weights, means, covariances, colours)
    else:
        places = _draw_ellipses(ax, cloud, means, covariances, colours)
    number_places(ax, fitted.numbers, places, extent)
    names = [*feature_names(fitted), "density"]
    if len(fitted.names) > 2:
        names = [_direction(axis, fitted) for axis in axes]
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    ax.set_xlim(*extent[0])
    return ax


def plot_history(fitted: FittedModel, ax: Axes | None = None) -> Axes:
    """Log-likelihood against K, beside the curve that chose K, with a line at the K that was kept."""
    ax, steps, fit = plain_axes(ax), steps_by_size(fitted), fitted.fit
    _curve(
        ax, {k: step.log_likelihood for k, step in steps.items()}, BLUE, "log-likelihood per point"
    )
    gaussianities = {k: step.gaussianity for k, step in steps.items()}
    if lengths := extra_lengths(fitted):
        other = _curve(ax.twinx(), lengths, ORANGE, "description length over that kept")
        if fit.rejected:
            lengths[len(fit.rejected.gaps)] = extra = (
                fit.rejected.cost - growth_steps(fitted)[-1].cost
            )
            other.plot(len(fit.rejected.gaps), extra, "x", color=ORANGE, markersize=8)
        # The last steps decide, and they are far smaller than the first.
        least = min((abs(value) for value in lengths.values() if abs(value) > 1e-6), default=1)
        other.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(least)))
    elif np.isfinite(list(gaussianities.values())).any():
        other = _curve(ax.twinx(), gaussianities, ORANGE, "Gaussianity (0 is Gaussian)")
        if fit.threshold is not None:
            other.axhline(fit.threshold, color=ORANGE, linestyle="--", linewidth=1)
    ax.axvline(len(fitted.numbers), color=_FAINT, linestyle=":")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set_xlabel("components, K")
    return ax


def _curve(ax: Axes, values: dict[int, float], colour: str, name: str) -> Axes:
    ax.plot(list(values), list(values.values()), "o-", color=colour, markersize=4)
    ax.set_ylabel(name, color=colour)
    ax.tick_params(axis="y", colors=colour)
    ax.spines["top"].set_visible(False)
    return ax


def extra_lengths(fitted: FittedModel) -> dict[int, float]:
    """By K, the nats per point by which the description was longer than the one that was kept.

    Empty if that did not choose K. Costs on different samples cannot be compared, so this adds up
    what each step saved on its own sample.
    """
    history = growth_steps(fitted)
    if not history or not np.isfinite([step.cost for step in history]).all():
        return {}
    savings = [0.0 if b.move == "more data" else a.cost - b.cost for a, b in pairwise(history)]
    extras = np.cumsum([*savings, 0.0][::-1])[::-1].tolist()
    return dict(sorted({len(s.gaps): e for s, e in zip(history, extras, strict=True)}.items()))


def plot_image(name: str, seen: Preview, labels: Sequence[Label], ax: Axes | None = None) -> Axes:
    """The original, if it is to be had, beside its labels."""
    view, shading = seen.overview, seen.shading
    picture = palette(labels)[view.labels]
    if shading and view.values is not None:
        gap = np.full((len(picture), picture.shape[1] // 50 + 1, 3), 255, np.uint8)
        picture = np.hstack([shading(view.values), gap, picture])
    ax = plain_axes(ax)
    ax.imshow(picture)
    ax.set_title(printable(name), parse_math=False, size=10)
    ax.set_axis_off()
    return ax


def feature_names(fitted: FittedModel, channels: bool = False) -> list[str]:
    """As they are shown, since a bare number would be taken for a value.

    With `channels`, the names of the image's channels from which the features are made.
    """
    features, names = fitted.features, fitted.names
    if features and channels:
        names = tuple(features.channel_names[index] for index in features.chosen)
    kind = "channel" if features else "column"
    shown = [f"{kind} {name}" if name.isdigit() else printable(name) for name in names]
    for index, transform in enumerate(() if channels else fitted.predictor.preparation.transforms):
        if transform != "none":
            shown[index] = f"{transform.partition(':')[0]} {shown[index]}"
    return shown


def growth_steps(fitted: FittedModel) -> list[Step]:
    """Without the steps of --update, which saw other data."""
    return [step for step in fitted.fit.history if step.move != "update"]


def steps_by_size(fitted: FittedModel) -> dict[int, Step]:
    """The last step of the growth at each K."""
    return dict(sorted({len(step.gaps): step for step in growth_steps(fitted)}.items()))


def plain_axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _cloud_of(fitted: FittedModel, rows: Any) -> _Cloud:
    """With neither rows nor a stored cloud, an empty one wide enough for the Gaussians."""
    mixture = fitted.mixture
    if rows is None and "cloud" in fitted.data:
        return fitted.data
    if rows is None:
        variances, directions = np.linalg.eigh(mixture.covariances)
        reach = 3 * (directions * np.sqrt(variances.clip(0))[:, None]).mT
        ends = np.concatenate([mixture.means[:, None] + sign * reach for sign in (-1, 1)])
        ends = ends.reshape(-1, mixture.dimension)
        cloud = cloud_histogram(ends, np.ones(len(ends)), mixture)
        return cloud | {"cloud": np.zeros_like(cloud["cloud"])}
    if np.isnan(rows.shape[0]):  # A Dask frame's rows are not counted until it is read.
        rows = rows.compute_chunk_sizes()
    rows = np.asarray(rows[:: len(rows) // _MOST_ROWS + 1], np.float64)
    rows = rows[np.isfinite(rows).all(axis=1)]
    return (
        cloud_histogram(rows, np.ones(len(rows)), mixture) if len(rows) else _cloud_of(fitted, None)
    )


def number_places(ax: Axes, numbers: Array, places: Array, extent: Array) -> None:
    """Write each number at its place, unless they are many. Those that overlap share one text."""
    if len(places) > _MOST_NUMBERED:
        return
    sides = np.r_[np.ptp(extent, axis=1), places[:, 1].max()][:2]
    near = (abs(places - places[:, None]) <= 0.025 * sides).all(axis=2).argmax(axis=1)
    halo = [withStroke(linewidth=2.5, foreground=HALO)]
    for first in np.unique(near):
        text = ", ".join(map(str, np.unique(numbers[near == first])))
        ax.annotate(text, tuple(places[first]), ha="center", va="center", size=8, path_effects=halo)


def _draw_ellipses(
    ax: Axes, cloud: _Cloud, means: Array, covariances: Array, colours: Sequence[str]
) -> Array:
    counts, extent = cloud["cloud"], cloud["cloud_extent"]
    if counts.any():
        norm = PowerNorm(0.4, 0, np.quantile(counts[counts > 0], 0.99))
        style: dict[str, Any] = {"origin": "lower", "aspect": "auto", "interpolation": "none"}
        ax.imshow(counts.T, _GREYS, norm, extent=tuple(extent.ravel()), **style)
    for mean, covariance, colour in zip(means, covariances, colours, strict=True):
        variances, directions = np.linalg.eigh(covariance)
        width, height = 4 * np.sqrt(variances.clip(0))
        angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
        ax.add_patch(Ellipse(mean, width, height, angle=angle, fill=False, color=colour, lw=1.8))
    ax.set_ylim(*extent[1])
    return means


def _draw_curves(
    ax: Axes, cloud: _Cloud, weights: Array, means: Array, variances: Array, colours: Sequence[str]
) -> Array:
    """One feature: its histogram, and each Gaussian's density. Returns where the peaks are."""
    means, variances = means.ravel(), variances.ravel()
    counts, (low, high) = cloud["cloud"], cloud["cloud_extent"][0]
    edges = np.linspace(low, high, len(counts) + 1)
    ax.stairs(counts * len(counts) / (high - low), edges, fill=True, color="#77828f55")
    peaks, steps = weights / np.sqrt(2 * np.pi * variances), np.linspace(-4, 4, 81)
    for mean, variance, peak, colour in zip(means, variances, peaks, colours, strict=True):
        ax.plot(mean + steps * np.sqrt(variance), peak * np.exp(-(steps**2) / 2), color=colour)
    # A spike, as of a black background, is cut short so that the others can be seen.
    if peaks.max() > 20 * np.median(peaks):
        peaks = peaks.clip(max=4 * np.median(peaks))
        ax.set_ylim(0, 1.1 * peaks.max())
    return np.column_stack([means, peaks])


def _direction(axis: Array, fitted: FittedModel) -> str:
    """A direction by the three features that weigh most in it."""
    mixture = fitted.mixture
    shares = axis * np.sqrt(mixture.pooled(mixture.without()).covariances[0].diagonal())
    chosen = sorted(np.argsort(-abs(shares))[:3])
    terms = [f"{shares[i]:+.2f} {feature_names(fitted)[i][:16]}" for i in chosen]
    text = " ".join([*terms, "…"] if len(axis) > 3 else terms)
    return textwrap.fill(text, 38, break_on_hyphens=False)
