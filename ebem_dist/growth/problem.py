"""From a plan and a summary of the data to coordinates, constraints and a stopping rule."""

from dataclasses import dataclass, replace

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import UsageError
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.stopping import Gaussianity, Given, Length, Rule
from ebem_dist.mixture.block import Frame
from ebem_dist.mixture.family import COVARIANCES, Family
from ebem_dist.mixture.profile import Profile, Transform
from ebem_dist.mixture.summary import Summary

PIXEL_RESOLUTION = 2 / 255
"""The share of an image's range of values below which detail is ignored."""
GAP_THRESHOLD, RATIO_THRESHOLD = 0.2, 0.1
PLAINLY_NOT_GAUSSIAN = 0.5
"""The gap at which one component is split whatever its weight, at the usual threshold."""


@dataclass(frozen=True, eq=False)
class Problem:
    transform: Transform
    family: Family
    rule: Rule
    profile: Profile

    @classmethod
    def of(cls, summary: Summary, plan: FitOptions, columns: Array | None = None) -> "Problem":
        """`columns` restricts the fit to some columns."""
        profile = Profile.of(summary)
        covariance = COVARIANCES.get(plan.covariance_type, COVARIANCES["full"])
        scale = profile.scale
        if covariance.spherical or plan.pixels:
            scale = np.full_like(scale, scale.max())
        # A start that the caller chose is followed to the letter, in all its columns.
        free = plan.start is None or plan.n_components is None
        transform = Transform.of(
            summary,
            Frame(np.arange(len(scale)), profile.centre, scale),
            columns,
            drop_constant=free and not covariance.spherical,
            drop_dependent=free and not covariance.diagonal,
        )
        kept, scale = transform.frame.columns, transform.frame.scale
        blur = (_resolution(profile, plan)[kept] / scale) ** 2
        floor = np.full(len(kept), 1e-14) if plan.reg_covar is None else plan.reg_covar / scale**2
        return cls(transform, Family(covariance, blur, floor), _rule(plan, transform), profile)

    def with_covariance(self, name: str) -> "Problem":
        return replace(self, family=replace(self.family, covariance=COVARIANCES[name]))

    @property
    def noise_log_density(self) -> float:
        """Uniform over the data's bounding box, which is no thinner than the blur."""
        frame = self.transform.frame
        sides = (self.profile.high - self.profile.low)[frame.columns] / frame.scale
        return -float(np.log(sides + np.sqrt(12 * (self.family.blur + 1e-14))).sum())

    def observations(self, weights: Array) -> float:
        """How many independent observations distinct rows with these weights amount to.

        Where there are so many possible values that rows cannot repeat by chance, a repeat is no
        new evidence, and the answer is Kish's effective size.
        """
        total, kept = float(weights.sum()), self.transform.frame.columns
        step = self.profile.step[kept]
        counts = bool((weights % 1 == 0).all())
        crowded = step.all() and np.log1p(2 * self.profile.scale[kept] / step).sum() < np.log(total)
        if counts and (crowded or len(weights) <= 32):
            return total
        weights = np.minimum(weights, np.quantile(weights, 0.95))
        return float(weights.sum() ** 2 / (weights @ weights))


def _resolution(profile: Profile, plan: FitOptions) -> Array:
    if plan.resolution is not None:
        given = np.asarray(plan.resolution, np.float64).ravel()
        if len(given) not in (1, len(profile.scale)):
            raise UsageError(
                f"resolution has {len(given)} values for {len(profile.scale)} features. "
                "Give one value, or one for each feature."
            )
        return np.broadcast_to(given, profile.scale.shape)
    if not plan.pixels:
        return profile.lattice(least_levels=4, whole=True) / 2
    # Quantiles ignore hot pixels, but would magnify the noise of a nearly blank 8-bit image.
    span = np.maximum(profile.span, np.minimum(profile.high - profile.low, 255 * profile.step))
    span = np.where(span > 0, span, profile.scale)
    return np.maximum(profile.lattice(least_levels=12, whole=False) / 2, PIXEL_RESOLUTION * span)


def _rule(plan: FitOptions, transform: Transform) -> Rule:
    if plan.n_components is not None:
        return Given(plan.n_components)
    if plan.stop == "ratio":
        return Gaussianity(plan.threshold or RATIO_THRESHOLD, log_volume=transform.log_volume)
    if plan.stop == "gap":
        # A gap adds up over axes, so the same flaw shows less in grey values than in colours.
        axes = min(len(transform.frame.columns) / 3, 1) if plan.pixels else 1
        usual = GAP_THRESHOLD * max(axes, 0.5)
        threshold = plan.threshold or usual
        outlier = PLAINLY_NOT_GAUSSIAN * axes**2 * max(threshold / usual, 1)
        return Gaussianity(threshold, outlier)
    return Length(plan.stop, plan.penalty, plan.min_gain)
