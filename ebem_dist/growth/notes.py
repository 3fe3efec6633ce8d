"""What a fit tells its user, in plain words."""

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.growth.context import LEAST_PRESENT, FitContext
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.result import Stop

_LONG_TAILS = 10
"""The range of a column over the median's distance from its least value, where a transform helps."""


def reason(stop: Stop, count: int) -> str:
    return {
        Stop.NO_GAIN: "one more component did not improve the fit enough",
        Stop.GAUSSIAN: "the components look Gaussian, as their entropy gap is under the threshold",
        Stop.GIVEN: "the number of components was given",
        Stop.MINIMUM: "that many were needed for the number of classes",
        Stop.CAP: f"the cap of {count} components was reached",
        Stop.INDIVISIBLE: "the data have too few distinct values for more",
        Stop.TRAINED: "each class was fitted by itself",
    }[stop]


def doubt(stop: Stop, count: int, options: FitOptions) -> str | None:
    """What is wrong with a result that is plainly of little use, and what to try."""
    wanted = options.n_components or options.min_components
    if count < wanted:
        return (
            f"Only {count} of the {wanted} components that were asked for could be fitted: the data "
            "have too few rows, or too few that differ by more than the resolution. Ask for fewer, "
            "or give a smaller --resolution."
        )
    if stop is Stop.CAP and count > 1:
        coarser = "--threshold" if options.stop in ("gap", "ratio") else "--penalty"
        return (
            f"Growth ended at the cap of {count} components, and the data may hold more. Raise "
            f"--max-components for more detail, or --resolution or {coarser} for less."
        )
    if count == 1 and stop in (Stop.NO_GAIN, Stop.GAUSSIAN):
        other = "--features texture or --normalise" if options.pixels else "other --columns"
        return (
            "Only one component was found: the values form a single hump, so nothing was told "
            f"apart. Try {other}, or force a division with --group N or -k N."
        )
    return None


def remarks(context: FitContext, options: FitOptions) -> list[str]:
    """What was decided about the columns."""
    found, profile = [], context.profile
    if (limits := context.preparation.fill_limits) is not None:
        values = ", ".join(f"{value:g}" for value in np.unique(limits[np.isfinite(limits)])[:4])
        found.append(
            f"Values far outside the rest ({values}) in {_named(np.isfinite(limits).sum(axis=0))} "
            "were taken for fill values, and count as missing."
        )
    if (empty := profile.present < LEAST_PRESENT * profile.present.max()).any():
        found.append(f"Nearly all values are missing in {_named(empty)}, which the fit leaves out.")
    if (projection := context.coordinates.frame.projection) is not None:
        found.append(
            "The {} features were fitted in the {} directions that stand out from noise. To fit "
            "them all, give a --covariance-type.".format(*projection.axes.shape)
        )
    skewed = profile.span > _LONG_TAILS * (profile.centre - profile.low)
    skewed &= (profile.low >= 0) & (profile.levels > 64)
    if skewed.mean() >= 0.5 and not (context.preparation.transforms or options.pixels):
        found.append(
            "Most features have long tails, as counts and intensities do. They usually cluster "
            "better with --transform arcsinh."
        )
    return found


def _named(columns: Array) -> str:
    numbers = [str(index + 1) for index in np.flatnonzero(columns)]
    if len(numbers) > 6:
        return f"{len(numbers)} features"
    return f"feature {numbers[0]}" if len(numbers) == 1 else f"features {', '.join(numbers)}"
