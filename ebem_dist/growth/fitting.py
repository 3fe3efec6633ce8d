"""A whole fit: grow on a small sample, go on with larger ones, and finish on all the data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.grouping.tree import ClassTree, class_tree
from ebem_dist.growth import notes, schedule
from ebem_dist.growth.context import FitContext
from ebem_dist.growth.criteria import Gaussianity, Length
from ebem_dist.growth.forms import simpler_forms
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.result import FitResult, Step, Stop
from ebem_dist.growth.schedule import Sample, Stage
from ebem_dist.growth.search import GrowthSearch, State
from ebem_dist.growth.selection import useful_columns
from ebem_dist.growth.starts import STARTS
from ebem_dist.mixture.block import Frame
from ebem_dist.mixture.data import Data, MemoryData
from ebem_dist.mixture.em import Fit, em
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.mixture.summary import (
    Summary,
    collapse,
    sample_size,
    summarise,
    thin,
    usable_weights,
)


class RowSource(Protocol):
    """Raw rows, wherever they are."""

    def summary(self, seed: int) -> Summary: ...

    def data(self, frame: Frame, total: float, device: str) -> Data: ...


class Rows:
    """Rows in memory, in which NaN is a missing value."""

    def __init__(self, rows: Array, weights: Array | None = None, threads: int = 1) -> None:
        self._rows, self._weights, self._threads = rows, usable_weights(rows, weights), threads

    def summary(self, seed: int, size: int | None = None) -> Summary:
        count = len(self._rows) if self._weights is None else np.count_nonzero(self._weights)
        rate = (size or sample_size(self._rows.shape[1])) / max(count, 1)
        return summarise(self._rows, self._weights, rate, [seed])

    def data(self, frame: Frame, total: float, device: str) -> Data:
        return MemoryData(self._rows, self._weights, frame, self._threads, device)


def fit(
    source: RowSource,
    options: FitOptions,
    *,
    threads: int = 1,
    observe: Callable[[Step], None] | None = None,
    summary: Summary | None = None,
    context: FitContext | None = None,
) -> FitResult:
    """Fit a mixture. `observe` sees each step that is the best so far.

    A `context` made from more data lets several fits share their columns and resolution.
    """
    raw = summary or source.summary(options.seed)
    if not raw.size:
        raise InputError("There is nothing to fit: every row is missing or has no weight.")
    starts: list[Mixture | None] = [] if options.init == "ebem" else [None] * options.n_init
    if options.start is not None and options.n_components == len(options.start):
        starts = [options.start]
    raw = raw if starts else schedule.distinct(raw)
    growth = _Growth(source, raw, options, context or FitContext.of(raw, options), threads, observe)
    result = growth.classical(starts) if starts else growth.run()
    if context is None and _may_hide_clusters(result, growth):
        context = FitContext.of(raw, options, wide=True)
        other = _Growth(source, raw, options, context, threads, observe).run()
        return other if len(other.predictor.mixture) > 1 else result
    return result


def _may_hide_clusters(result: FitResult, growth: "_Growth") -> bool:
    """A few rows cannot pay for a second component in all columns, but may in a projection."""
    predictor, d = result.predictor, len(result.predictor.columns)
    alone = result.stop is Stop.NO_GAIN and len(predictor.mixture) == 1
    scarce = 3 < d < growth.raw.size < 10 * d * d
    return alone and scarce and growth.options.projects and predictor.projection is None


@dataclass
class _Growth:
    """One fit under way. Its `context` changes as the columns and covariance type are settled."""

    source: RowSource
    raw: Summary
    options: FitOptions
    context: FitContext
    threads: int
    observe: Callable[[Step], None] | None
    history: list[Step] = field(default_factory=list)
    stop: Stop = Stop.NO_GAIN
    rejected: Step | None = None
    """With its cost as the excess over that of the mixture that beat it."""

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.options.seed)
        self.summary = self.raw.prepared(self.context.preparation)
        self.covariance_type: str = self.options.covariance_type.replace("auto", "full")

    def run(self) -> FitResult:
        summary, gains = self.summary, np.empty(0)
        samples = schedule.samples(summary, self.context.first_sample, self.rng)
        if self.options.select_features:
            gains = self._select_features(samples[0])
        search = self._begin(samples[0])
        self._conclude(search)
        for index, sample in enumerate(samples[1:]):
            stage = schedule.on_sample(sample, self.context, self.options, False, self.threads)
            search = self._continue(search, stage)
            if index == 0 and self.options.tuning.completes:
                search = self._complete(search)
        if len(summary.rows) < summary.size:
            data = self.source.data(self.context.raw_frame, summary.total, self.options.device)
            share = len(summary.rows) / summary.size
            stage = schedule.on_all(data, search.stage, share, self.context, self.options)
            search = self._continue(search, stage)
        elif not self.options.pixels:
            self._polish(search)
        last = self.history[-1] = self._step(search.best, search.gaps, keep=True)
        rejected = self.rejected and self.rejected._replace(cost=self.rejected.cost + last.cost)
        criterion, threshold = self.context.criterion, None
        if isinstance(criterion, Gaussianity) and criterion.log_volume is None:
            threshold = criterion.threshold
        return replace(
            self._result(search.best.fit, self.stop),
            passes=0 if search.stage.is_sample else search.stage.data.passes,
            feature_gains=gains,
            threshold=threshold,
            rejected=rejected,
        )

    def classical(self, starts: list[Mixture | None]) -> FitResult:
        """Plain EM on all the data from each start, given or drawn; the likeliest result."""
        options, coordinates, family = self.options, self.context.coordinates, self.context.family
        data = self.source.data(self.context.raw_frame, self.summary.total, options.device)

        def draw() -> Mixture:
            rows, weights = collapse(*self._some_rows(1 << 14))
            count = min(options.n_components or 1, len(rows))
            return STARTS[options.init](rows, weights, count, family, self.rng)

        begun = (coordinates.standardise(start) if start else draw() for start in starts)
        fits = (
            em(data, one, family, options.tol, options.max_iter, squarem=False) for one in begun
        )
        found = max(fits, key=lambda one: one.log_likelihood)
        likelihood = found.log_likelihood - coordinates.log_volume
        gaps = np.full(len(found.mixture), np.nan)
        self.history = [Step("start", likelihood, gaps, coordinates.restore(found.mixture))]
        return replace(self._result(found, Stop.GIVEN), passes=data.passes)

    def _some_rows(self, size: int) -> Sample:
        """In the coordinates, for a start. A missing value is put at its column's centre."""
        rows, weights = thin(self.summary.rows, self.summary.weights, size, self.rng)
        return np.nan_to_num(self.context.coordinates.frame.apply(rows)), weights

    def _begin(self, sample: Sample) -> GrowthSearch:
        """The search on the first sample, under the covariance type that does best there."""
        options, context = self.options, self.context

        def under(name: str, start: Mixture | None = None) -> tuple[GrowthSearch, list[Step]]:
            own, self.history = context.with_covariance(name), []
            if start is None:
                rows, weights = self._some_rows(4096)
                start = own.family.gaussians(rows, weights[None])
            stage = schedule.on_sample(sample, own, options, True, self.threads)
            if options.noise and not start.noise:
                if not own.criterion.reconsiders:
                    # Splits cannot win a cluster back from the noise, so at first it is very faint.
                    faint = start.with_noise(0.05, own.noise_log_density - 6)
                    start = self._search(own, stage, faint, "start").best.fit.mixture
                start = start.with_noise(0.05, own.noise_log_density)
            return self._search(own, stage, start, "start"), self.history

        given = options.start and context.coordinates.standardise(options.start)
        results = {self.covariance_type: under(self.covariance_type, given)}
        free = options.covariance_type == "auto" and isinstance(context.criterion, Length)
        if free and len(sample[0]) == self.summary.size and options.tuning.simpler_covariances:
            for name, start in simpler_forms(results["full"][0], context).items():
                results[name] = under(name, start or given)
        self.covariance_type = min(results, key=lambda name: results[name][0].best.cost)
        search, self.history = results[self.covariance_type]
        self.context = context.with_covariance(self.covariance_type)
        return search

    def _search(self, context: FitContext, stage: Stage, start: Mixture, name: str) -> GrowthSearch:
        options, criterion = self.options, context.criterion
        allowed = options.noise or (options.noise is None and isinstance(criterion, Length))
        noise = context.noise_log_density if allowed else None
        search = GrowthSearch(
            stage, context.family, criterion, options, noise, self.rng, self._record, self.threads
        )
        search.run(start, name)
        return search

    def _continue(self, earlier: GrowthSearch, stage: Stage) -> GrowthSearch:
        """The search on more data, from where the earlier one ended."""
        criterion = self.context.criterion
        if isinstance(criterion, Gaussianity) and (earlier.stage.careful or not stage.thorough):
            self.context = replace(self.context, criterion=replace(criterion, strays_only=True))
        search = self._search(self.context, stage, earlier.best.fit.mixture, "more data")
        if search.best.count != earlier.best.count or search.capped:
            self._conclude(search)
        return search

    def _complete(self, search: GrowthSearch) -> GrowthSearch:
        """Admit a few faint components if nothing is left to gain after them.

        That tells Gaussians that overlap from a shape that no number of them fits.
        """
        criterion, best, steps = self.context.criterion, search.best, len(self.history)
        # With noise on, the data mostly have long tails, and are no exact mixture.
        if not isinstance(criterion, Length) or best.fit.mixture.noise or not search.is_quick(best):
            return search
        most = min(best.count * 7 // 6 + 3, criterion.most)
        lenient = replace(self.context, criterion=replace(criterion, most=most, most_rows=math.inf))
        exact = search
        for thorough in (False, True):  # Most data reach `most` by the moves that plainly pay.
            stage = replace(search.stage, drawn=1 << 14, thorough=thorough, screens=False)
            exact = self._search(lenient, stage, exact.best.fit.mixture, "more data")
            if exact.best.count >= most:
                break
        if best.count < exact.best.count < most:
            self.context = replace(lenient, criterion=replace(criterion, fewest=exact.best.count))
            self._conclude(exact)
            return exact
        del self.history[steps:]
        return search

    def _polish(self, search: GrowthSearch) -> None:
        """EM to the tolerance that was asked for, which the search did not need."""
        options, stage, best = self.options, search.stage, search.best
        tol = options.tol * min(max(0.01, 20 / self.summary.size), 1)
        found = em(stage.data, best.fit.mixture, search.family, tol, options.max_iter)
        cost = search.criterion.cost(*found[:2], search.family, stage.observations)
        if cost.flaws <= best.cost.flaws:
            search.best = State(best.move, found, cost)

    def _record(self, state: State, gaps: Array) -> None:
        count, d = state.count, self.summary.rows.shape[1]
        self.history.append(self._step(state, gaps, count <= 32 and count * d * d < 1 << 16))
        if self.observe is not None:
            self.observe(self.history[-1])

    def _step(self, state: State, gaps: Array, keep: bool) -> Step:
        coordinates, fit = self.context.coordinates, state.fit
        chooses = isinstance(self.context.criterion, Length)
        step = Step(
            state.move,
            fit.log_likelihood - coordinates.log_volume,
            gaps,
            None,
            float(fit.mixture.weights @ gaps),
            state.cost.length + coordinates.log_volume if chooses else np.nan,
        )
        if not keep:
            return step
        mixture = coordinates.restore(fit.mixture)
        order = np.argsort(mixture.levels, kind="stable")
        return step._replace(gaps=gaps[order], mixture=mixture.replace(order))

    def _conclude(self, search: GrowthSearch) -> None:
        """Note why this search ended, and by how much the next larger mixture lost."""
        self.stop, self.rejected = self._stop(search), None
        if (other := search.runner_up) is not None and isinstance(search.criterion, Length):
            step = self._step(other, np.full(other.count, np.nan), keep=False)
            self.rejected = step._replace(cost=other.cost.length - search.best.cost.length)

    def _stop(self, search: GrowthSearch) -> Stop:
        count, options = search.best.count, self.options
        if count == options.n_components:
            return Stop.GIVEN
        wanted = options.n_components or options.min_components
        if count < wanted or 1 < count == self.summary.size:
            return Stop.INDIVISIBLE
        if search.capped:
            return Stop.CAP
        if count == options.min_components > 1:
            return Stop.MINIMUM
        criterion, mixture = search.criterion, search.best.fit.mixture
        if isinstance(criterion, Gaussianity) and criterion.is_under(mixture, search.gaps):
            return Stop.GAUSSIAN
        return Stop.NO_GAIN

    def _result(self, found: Fit, stop: Stop) -> FitResult:
        """From the last step of the history."""
        last, count = self.history[-1], len(found.mixture)
        assert last.mixture is not None
        predictor = self.context.predictor(last.mixture)
        doubt = notes.doubt(stop, count, self.options)
        remarks = notes.remarks(self.context, self.options)
        return FitResult(
            predictor,
            self.history,
            notes.reason(stop, count),
            self.covariance_type,
            last.log_likelihood,
            iterations=found.iterations,
            converged=found.converged,
            tree=self._tree(predictor) if self.options.grouped else None,
            resolution=np.array(self.context.resolution),
            stop=stop,
            notes=(doubt, *remarks) if doubt else tuple(remarks),
            doubtful=doubt is not None,
        )

    def _tree(self, predictor: Predictor) -> ClassTree:
        context, raw = self.context, self.raw
        weights = raw.weights if len(raw.rows) == raw.size else raw.weights / raw.weights.min()
        counts = weights * (context.observations(weights) / weights.sum())
        resolution = np.sqrt(context.family.blur) * context.coordinates.frame.scale
        return class_tree(
            predictor, raw.rows, counts, resolution=resolution, seed=self.options.seed
        )

    def _select_features(self, sample: Sample) -> Array:
        """Fit, drop the columns that add nothing, and fit again until none is dropped."""
        gains = np.zeros(self.summary.rows.shape[1])
        shapes = np.array([self._shape_gain(column, sample[1]) for column in sample[0].T])
        while True:
            search = replace(self, observe=None)._begin(sample)
            frame = self.context.coordinates.frame
            kept, gains[frame.columns] = useful_columns(
                frame.apply(sample[0]),
                sample[1],
                search.best.fit.mixture,
                search.family,
                search.stage.observations,
                shapes[frame.columns],
            )
            if len(kept) == len(frame.columns):
                return gains
            self.context = FitContext.of(self.raw, self.options, frame.columns[kept])

    def _shape_gain(self, column: Array, weights: Array) -> float:
        """What a mixture gains over one Gaussian on this column, if it finds one cluster."""
        if np.isnan(column).all():
            return 0.0
        options = FitOptions(max_components=8, noise=False, seed=self.options.seed)
        alone = fit(Rows(column[:, None], weights), options)
        gain = alone.log_likelihood - alone.history[0].log_likelihood
        return gain if alone.tree and alone.tree.count == 1 else 0.0
