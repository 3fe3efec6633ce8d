"""From the options and a summary of the data to coordinates, constraints and a criterion."""

from dataclasses import dataclass, replace

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.entropy.axes import outstanding_columns
from ebem_dist.errors import InputError, UsageError
from ebem_dist.growth.criteria import Criterion, Gaussianity, Length
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.survey import evenly
from ebem_dist.mixture.block import Frame
from ebem_dist.mixture.coordinates import Coordinates
from ebem_dist.mixture.family import COVARIANCES, Family
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.mixture.preparation import Preparation
from ebem_dist.mixture.profile import Profile, fill_limits, look, pile_widths
from ebem_dist.mixture.projection import Projection
from ebem_dist.mixture.summary import Summary

PIXEL_RESOLUTION = 2 / 255
"""The share of an image's range of values below which detail is ignored."""
GAP_THRESHOLD, RATIO_THRESHOLD = 0.2, 0.1
PLAINLY_NOT_GAUSSIAN = 0.5
"""The gap at which one component is split whatever its weight, at the usual threshold."""
MOST_COLUMNS = 5000
"""A model holds a matrix of this many rows and columns for each component."""
LEAST_PRESENT = 0.1
"""A column with fewer values than this share of the fullest column's is left out."""


@dataclass(frozen=True, eq=False)
class FitContext:
    """What stays the same throughout a fit. Samples have been through the `preparation`."""

    preparation: Preparation
    coordinates: Coordinates
    family: Family
    criterion: Criterion
    first_sample: int
    """The rows on which growth begins."""
    careful: bool
    """The model is for so many pixels that its choice should not hang on the sample."""
    profile: Profile
    resolution: Array
    """(d,): the σ of the noise through which each column is seen."""
    noise_log_density: float
    """Uniform over the data's bounding box in the coordinates."""

    @classmethod
    def of(
        cls, raw: Summary, options: FitOptions, columns: Array | None = None, wide: bool = False
    ) -> "FitContext":
        """`columns` restricts the fit to some columns. `wide` projects them however few they are."""
        preparation = _preparation(raw, options)
        summary = raw.prepared(preparation)
        if not summary.size:
            raise InputError(
                "There is nothing to fit: every value is a fill value, or too large to square. "
                "Check the input, or divide it by a constant."
            )
        profile = Profile.of(summary)
        resolution = _resolution(summary, profile, options)
        coordinates = _coordinates(summary, profile, options, columns, resolution, wide)
        blur, kept = coordinates.variances(resolution), coordinates.frame.columns
        # Missing values are found by inverting covariances, which must then be far from singular.
        floor = np.full(len(blur), 1e-14 if profile.present[kept].min() > 1 - 1e-9 else 1e-6)
        if options.reg_covar is not None:
            floor = coordinates.variances(np.full(len(resolution), np.sqrt(options.reg_covar)))
        family = Family(COVARIANCES.get(options.covariance_type, COVARIANCES["full"]), blur, floor)
        corners = summary.extremes if coordinates.frame.projection is None else summary.rows[:8192]
        corners = coordinates.frame.apply(corners)
        sides = np.nan_to_num(np.fmax.reduce(corners) - np.fmin.reduce(corners))
        noise = -float(np.log(sides + np.sqrt(12 * (blur + 1e-14))).sum())
        first = max(options.tuning.first_sample, 10 * len(blur) ** 2)
        sampled = summary.total if len(summary.rows) == summary.size else 16 * len(summary.rows)
        careful = options.pixels and options.stop == "gap" and options.n_components is None
        careful &= len(blur) <= 4 and min(summary.total, sampled) >= options.tuning.careful_from
        if options.pixels:
            first = 2 * options.tuning.first_sample if careful else options.tuning.first_sample // 2
        criterion = _criterion(options, coordinates, summary.size, first)
        return cls(
            preparation, coordinates, family, criterion, first, careful, profile, resolution, noise
        )

    @property
    def raw_frame(self) -> Frame:
        """The coordinates of rows that have not been prepared."""
        return replace(self.coordinates.frame, preparation=self.preparation)

    def predictor(self, mixture: Mixture) -> Predictor:
        """For a mixture in all the columns."""
        frame = self.coordinates.frame
        return Predictor(mixture, frame.columns, None, self.preparation, frame.projection)

    def with_covariance(self, name: str) -> "FitContext":
        return replace(self, family=replace(self.family, covariance=COVARIANCES[name]))

    def observations(self, weights: Array) -> float:
        """How many independent observations distinct rows with these weights amount to.

        Where there are so many possible values that rows cannot repeat by chance, a repeat is no
        new evidence, and the answer is Kish's effective size.
        """
        total, kept = float(weights.sum()), self.coordinates.frame.columns
        step = self.profile.step[kept]
        counts = bool((weights % 1 == 0).all())
        crowded = step.all() and np.log1p(2 * self.profile.scale[kept] / step).sum() < np.log(total)
        if counts and (crowded or len(weights) <= 32):
            return total
        weights = np.minimum(weights, np.quantile(weights, 0.95))
        return float(weights.sum() ** 2 / (weights @ weights))


def _preparation(raw: Summary, options: FitOptions) -> Preparation:
    if (d := raw.rows.shape[1]) > MOST_COLUMNS:
        raise InputError(
            f"There are {d:,} features, and the limit is {MOST_COLUMNS:,}. Choose those that vary "
            "most, or give their principal components."
        )
    preparation = Preparation.of(options.transform, fill_limits(raw))
    if "log" in preparation.transforms:
        low = raw.prepared(replace(preparation, transforms=())).extremes
        wrong = (np.array(preparation.transforms) == "log") & (low <= 0).any(axis=0)
        if wrong.any():
            raise UsageError(
                f"The transform is log, but feature {wrong.argmax() + 1} has values of zero or "
                "less. Use arcsinh, which is like log for large values and takes any number."
            )
    return preparation


def _resolution(summary: Summary, profile: Profile, options: FitOptions) -> Array:
    d = len(profile.scale)
    if options.resolution is not None:
        given = np.asarray(options.resolution, np.float64).ravel()
        if len(given) not in (1, d):
            raise UsageError(
                f"resolution has {len(given)} values for {d} features. "
                "Give one value, or one for each feature."
            )
        return np.broadcast_to(given, d)
    if options.pixels:
        # Quantiles ignore hot pixels, but would magnify the noise of a nearly blank 8-bit image.
        span = np.maximum(profile.span, np.minimum(profile.high - profile.low, 255 * profile.step))
        span = np.where(span > 0, span, profile.scale)
        least = np.maximum(profile.lattice(12, whole=False) / 2, PIXEL_RESOLUTION * span)
    else:
        least = profile.lattice(4, whole=True) / 2
    # In a photograph, a clipped channel marks a thing of its own, such as the sky. And a
    # tied or spherical covariance cannot flatten onto a pile.
    if (options.pixels and d <= 3) or options.covariance_type in ("tied", "spherical"):
        return least
    return np.maximum(least, pile_widths(summary, profile))


def _coordinates(
    summary: Summary,
    profile: Profile,
    options: FitOptions,
    columns: Array | None,
    resolution: Array,
    wide: bool,
) -> Coordinates:
    covariance = COVARIANCES.get(options.covariance_type, COVARIANCES["full"])
    everything = np.arange(len(profile.scale))
    kept = everything if columns is None else columns
    # A start that the caller chose is followed to the letter, in all its columns.
    free = options.start is None or options.n_components is None
    useful = profile.present >= LEAST_PRESENT * profile.present.max()
    if free and not covariance.spherical:
        useful &= profile.high > profile.low
    kept = kept[useful[kept]] if useful[kept].any() else kept[[profile.present[kept].argmax()]]
    projects = free and options.projects and (wide or _is_wide(summary.size, len(kept)))
    scale = profile.scale
    if (covariance.spherical or options.pixels) and not projects:
        scale = np.full_like(scale, scale[kept].max())
    frame = Frame(everything, profile.centre, scale)
    # Of columns that are functions of each other, the earlier stays: let it be the sharpest.
    kept = kept[np.argsort(resolution[kept] / profile.scale[kept], kind="stable")]
    plain = Coordinates.of(summary, frame, kept, free and not (covariance.diagonal or projects))
    return plain.projected(_projection(summary, plain.frame, resolution)) if projects else plain


def _is_wide(size: int, d: int) -> bool:
    """Whether full covariances would be slow to fit, or need more rows than there are."""
    return size > 4 and (d > 64 or (d > 32 and size < 10 * d * d))


def _projection(summary: Summary, frame: Frame, resolution: Array) -> Projection:
    rows = look(summary)[0]
    if rows.shape[1] > 1024:  # The time is cubic in the lesser of rows and columns.
        rows = evenly(rows, 2048)
    if summary.size > 4 * len(rows):  # A rare, distant cluster has the extremes of many columns.
        rows = np.concatenate(
            [rows, np.unique(summary.extremes[:: rows.shape[1] // 32 + 1], axis=0)]
        )
    standard, blur = frame.apply(rows).clip(-1e3, 1e3), resolution[frame.columns] / frame.scale
    found = Projection.of(standard, blur, outstanding_columns)
    return replace(
        found, centre=frame.centre + found.centre * frame.scale, scale=found.scale * frame.scale
    )


def _criterion(options: FitOptions, coordinates: Coordinates, size: int, first: int) -> Criterion:
    most = min(options.n_components or max(options.max_components, options.min_components), size)
    if options.n_components is not None:
        return Criterion(most, most)
    fewest = min(options.min_components, most)
    if options.stop == "ratio":
        threshold = options.threshold or RATIO_THRESHOLD
        return Gaussianity(fewest, most, threshold, log_volume=coordinates.log_volume)
    if options.stop == "gap":
        # A gap adds up over axes, so the same flaw shows less in grey values than in colours.
        axes = min(len(coordinates.frame.scale) / 3, 1) if options.pixels else 1
        usual = GAP_THRESHOLD * max(axes, 0.5)
        threshold = options.threshold or usual
        outlier = PLAINLY_NOT_GAUSSIAN * axes**2 * max(threshold / usual, 1)
        return Gaussianity(fewest, most, threshold, outlier)
    return Length(fewest, most, options.stop, options.penalty, options.min_gain, first)
