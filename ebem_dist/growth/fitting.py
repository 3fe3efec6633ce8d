"""A whole fit: grow on a small sample, go on with a larger one, and finish on all the data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.grouping.modes import group
from ebem_dist.grouping.valleys import confirmed_valleys, modelled_valleys
from ebem_dist.growth.loop import Growth, Stage, State
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.problem import Problem
from ebem_dist.growth.result import FitResult, Step, history
from ebem_dist.growth.selection import useful_columns
from ebem_dist.growth.starts import STARTS
from ebem_dist.mixture.block import Frame
from ebem_dist.mixture.data import Data, MemoryData
from ebem_dist.mixture.em import em, em_in_few_passes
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

MAX_PASSES = 6
"""For one run of EM on all the data."""
_SCARCE = 10
"""Under this many points per parameter, simpler covariances are tried too."""
_FEW_FOR_FULL = 4
"""Under this many points per entry of a covariance, a full fit is no guide to the others."""


class RowSource(Protocol):
    """Raw rows, wherever they are."""

    def summary(self, seed: int) -> Summary: ...

    def data(self, frame: Frame, total: float) -> Data: ...


class Rows:
    """Rows in memory. Those with a missing value are left out."""

    def __init__(self, rows: Array, weights: Array | None = None, threads: int = 1) -> None:
        self._rows, self._weights, self._threads = rows, usable_weights(rows, weights), threads

    def summary(self, seed: int, size: int | None = None) -> Summary:
        rate = (size or sample_size(self._rows.shape[1])) / max(len(self._rows), 1)
        return summarise(self._rows, self._weights, rate, [seed])

    def data(self, frame: Frame, total: float) -> Data:
        return MemoryData(self._rows, self._weights, frame, self._threads)


def fit(
    source: RowSource,
    plan: FitOptions,
    *,
    threads: int = 1,
    observe: Callable[[Step], None] | None = None,
    summary: Summary | None = None,
    problem: Problem | None = None,
) -> FitResult:
    """Fit a mixture. `observe` sees each accepted step.

    A `problem` made from more data lets several fits share their columns and resolution.
    """
    summary = summary or source.summary(plan.seed)
    if not summary.size:
        raise InputError("There is nothing to fit: every row is missing a value or has no weight.")
    if plan.start is not None and plan.n_components == len(plan.start):
        return _classical(source, summary, plan, [plan.start])
    if plan.init != "ebem":
        return _classical(source, summary, plan, [None] * plan.n_init)
    return _Fitting(source, summary, plan, threads, observe).run(problem)


def _classical(
    source: RowSource, summary: Summary, plan: FitOptions, starts: list[Mixture | None]
) -> FitResult:
    """Plain EM on all the data from each start, given or drawn; the likeliest result."""
    problem, rng = Problem.of(summary, plan), np.random.default_rng(plan.seed)
    transform, family = problem.transform, problem.family
    data = source.data(transform.frame, summary.total)

    def draw() -> Mixture:
        rows, weights = collapse(*thin(summary.rows, summary.weights, 1 << 14, rng))
        count = min(plan.n_components or 1, len(rows))
        return STARTS[plan.init](transform.frame.apply(rows), weights, count, family, rng)

    begun = (transform.standardise(start) if start else draw() for start in starts)
    fits = (em(data, start, family, plan.tol, plan.max_iter, leap=False) for start in begun)
    found = max(fits, key=lambda one: one.log_likelihood)
    mixture = transform.restore(found.mixture)
    likelihood = found.log_likelihood - transform.log_volume
    return FitResult(
        Predictor(mixture, transform.frame.columns),
        [Step("start", likelihood, np.full(len(mixture), np.nan), mixture)],
        "the number of components was given",
        plan.covariance_type.replace("auto", "full"),
        likelihood,
        _valleys(summary, problem, mixture, np.random.default_rng(plan.seed)),
        found.iterations,
        found.converged,
        data.passes,
    )


def _valleys(
    summary: Summary, problem: Problem, mixture: Mixture, rng: np.random.Generator
) -> Array:
    size = min(max(8192, 1000 * len(mixture)), 1 << 17)
    rows, weights = thin(summary.rows, summary.weights, size, rng)
    counts = weights * (min(problem.observations(weights), size) / weights.sum())
    rows, blur = problem.transform.frame.apply(rows), np.sqrt(problem.family.blur)
    if blur.any():
        # Each observation gets its own noise, or the lattice itself would show as valleys.
        if len(rows) < counts.sum() / 2:
            rows = np.repeat(rows, np.rint(counts).astype(np.intp), axis=0)
            counts = np.ones(len(rows))
        rows = rows + blur * rng.standard_normal(rows.shape)
    return confirmed_valleys(problem.transform.standardise(mixture), rows, counts)


@dataclass
class _Fitting:
    source: RowSource
    summary: Summary
    plan: FitOptions
    threads: int
    observe: Callable[[Step], None] | None

    def __post_init__(self) -> None:
        summary = self.summary
        self._whole = len(summary.rows) == summary.size
        self._rng = np.random.default_rng(self.plan.seed)
        d = summary.rows.shape[1]
        self._first = (1 << 13) if self.plan.pixels else max(1 << 14, 10 * d * d)
        if self._whole and summary.size <= 8 * self._first:
            rows, weights = collapse(summary.rows, summary.weights)
            if weights.mean() < 1:
                weights = weights / weights.mean()
            self.summary = Summary(len(rows), weights.sum(), summary.extremes, rows, weights)

    def run(self, problem: Problem | None) -> FitResult:
        problem, gains = problem or Problem.of(self.summary, self.plan), np.empty(0)
        samples = self._samples()
        if self.plan.select_features:
            problem, gains = self._select(problem, samples[0])
        name, problem, state, reason = self._begin(problem, samples[0])
        stages = [self._stage(problem, *sample, i == 1) for i, sample in enumerate(samples)]
        passes = 0
        if not self._whole:
            stages.append(self._final_stage(problem, stages[-1]))
        for stage in stages[1:]:
            state, reason = self._grow(problem, stage, state)
            passes = 0 if self._whole else stage.data.passes
        if self._whole and not self.plan.pixels:
            tol, plan = self.plan.tol * min(max(0.01, 20 / self.summary.size), 1), self.plan
            polished = em(stages[-1].data, state.fit.mixture, problem.family, tol, plan.max_iter)
            cost = problem.rule.cost(*polished[:2], problem.family, stages[-1].observations)
            state = state._replace(fit=polished) if cost[0] <= state.cost[0] else state
        steps = history(state, problem.transform)
        mixture = steps[-1].mixture
        assert mixture is not None
        return FitResult(
            Predictor(mixture, problem.transform.frame.columns),
            steps,
            reason,
            name,
            steps[-1].log_likelihood,
            _valleys(self.summary, problem, mixture, self._rng)
            if self.plan.grouped
            else modelled_valleys(problem.transform.standardise(mixture)),
            state.fit.iterations,
            state.fit.converged,
            passes,
            gains,
        )

    def _samples(self) -> list[tuple[Array, Array]]:
        """Ever larger samples. A thinned one is weighed so that a draw counts about once."""
        rows, weights = self.summary.rows, self.summary.weights
        samples = [(rows, weights if self._whole else weights / weights.min())]
        for size in (8 * self._first, self._first):
            if len(rows) > 2 * size and (size == self._first or self._is_cheap(size)):
                rows, weights = thin(rows, weights, size, self._rng)
                counts = np.rint(weights * (size / weights.sum()))
                samples.insert(0, collapse(rows, counts) if size == self._first else (rows, counts))
        return samples

    def _is_cheap(self, size: int) -> bool:
        """Whether EM on so many rows is quick enough for moves that promise nothing."""
        return size <= 2 * self._first or size * self.summary.rows.shape[1] <= 1 << 19

    def _stage(
        self, problem: Problem, rows: Array, weights: Array, completes: bool = False
    ) -> Stage:
        plan = self.plan
        data = MemoryData(rows, weights, problem.transform.frame, self.threads)
        explores = self._is_cheap(len(rows))
        # The more rows, the fainter the gains that decide a move.
        share = 10 if plan.pixels else 0.2 if len(rows) > self._first else max(1, 1000 / data.total)
        tol = plan.tol * share
        converge = partial(em, data, family=problem.family, tol=tol, max_iter=plan.max_iter)
        return Stage(data, converge, max(problem.observations(weights), 2), explores, completes)

    def _final_stage(self, problem: Problem, sample: Stage) -> Stage:
        data = self.source.data(problem.transform.frame, self.summary.total)
        tol = self.plan.tol * (10 if self.plan.pixels else 0.1)
        passes = min(MAX_PASSES, self.plan.max_iter)
        converge = partial(
            em_in_few_passes, data, sample.data, family=problem.family, tol=tol, max_passes=passes
        )
        share = len(self.summary.rows) / self.summary.size
        searched = sample.observations * (sample.observations > 1 << 15)
        return Stage(data, converge, sample.observations / share, False, searched=searched)

    def _begin(
        self, problem: Problem, sample: tuple[Array, Array]
    ) -> tuple[str, Problem, State, str]:
        """Growth on the first sample, under each covariance type that is in question."""
        stage = self._stage(problem, *sample)
        name = self.plan.covariance_type.replace("auto", "full")
        results = [(name, problem, *self._grow(problem, stage, None))]
        full = results[0][2]
        count, d = full.fit.mixture.means.shape
        free = self.plan.covariance_type == "auto" and self.plan.n_components is None
        observations = stage.observations * self.summary.size / len(sample[0])
        scarce = observations < _SCARCE * problem.family.parameters(count + 1)
        if free and scarce and d > 2 and problem.rule.reconsiders:
            # More components can win back about what the full ones leave unexplained.
            reach = full.cost[1] + max(3 * float(full.fit.mixture.weights @ full.gaps), 0.1)
            # With hardly more points than columns, any cloud looks split along some direction.
            for name in ("diag", "tied") if stage.observations > 8 * d else ("diag",):
                other = problem.with_covariance(name)
                own = self._stage(other, *sample)
                found = em(own.data, full.fit.mixture, other.family, 1e-2, 8)
                cost = other.rule.cost(*found[:2], other.family, own.observations)
                if full.cost[0] or cost[1] < reach or stage.observations < _FEW_FOR_FULL * d * d:
                    results.append((name, other, *self._grow(other, own, None)))
        return min(results, key=lambda result: result[2].cost)

    def _grow(self, problem: Problem, stage: Stage, parent: State | None) -> tuple[State, str]:
        plan, transform = self.plan, problem.transform
        allowed = plan.n_components is None and problem.rule.reconsiders
        noise = (
            problem.noise_log_density if plan.noise or (plan.noise is None and allowed) else None
        )
        if parent is not None:
            start = parent.fit.mixture
        elif plan.start is not None:
            start = transform.standardise(plan.start)
        else:
            rows, weights = thin(self.summary.rows, self.summary.weights, 4096, self._rng)
            start = problem.family.gaussians(transform.frame.apply(rows), weights[None])
        if plan.noise and not start.noise:
            start = start.with_noise(0.05, problem.noise_log_density)

        def observe(state: State) -> None:
            if self.observe is not None:
                self.observe(Step.of(state, transform))

        cap = min(plan.n_components or plan.max_components, self.summary.size)
        arguments = (problem.family, problem.rule, plan, cap, noise, self._rng, observe)
        state, reason = Growth(stage, *arguments, self.threads).run(start, parent)
        count = len(state.fit.mixture)
        if count == self.summary.size != plan.n_components:
            reason = "each distinct point has its own component"
        elif count == plan.n_components:
            reason = problem.rule.reason
        return state, reason

    def _select(self, problem: Problem, sample: tuple[Array, Array]) -> tuple[Problem, Array]:
        """Fit, drop the columns that add nothing, and fit again until none is dropped."""
        quiet = replace(self, observe=None)
        gains = np.zeros(self.summary.rows.shape[1])
        shapes = np.array([self._shape_gain(column, sample[1]) for column in sample[0].T])
        while True:
            _, shaped, state, _ = quiet._begin(problem, sample)
            frame, stage = problem.transform.frame, self._stage(shaped, *sample)
            rows, mixture = frame.apply(sample[0]), state.fit.mixture
            kept, gains[frame.columns] = useful_columns(
                rows, sample[1], mixture, shaped.family, stage.observations, shapes[frame.columns]
            )
            if len(kept) == len(frame.columns):
                return problem, gains
            problem = Problem.of(self.summary, self.plan, frame.columns[kept])

    def _shape_gain(self, column: Array, weights: Array) -> float:
        """What a mixture gains over one Gaussian on this column, if it finds one cluster."""
        plan = FitOptions(max_components=8, noise=False, seed=self.plan.seed)
        alone = fit(Rows(column[:, None], weights), plan)
        gain = alone.log_likelihood - alone.history[0].log_likelihood
        return gain if group(alone.predictor, alone.valleys).model.classes == 1 else 0.0
