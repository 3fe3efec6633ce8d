"""The one growth loop. Splits, stopping rules and the data's whereabouts are plugged into it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.growth import moves, starts
from ebem_dist.growth.moves import Move
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.splits import SPLITS, by_likelihood
from ebem_dist.growth.stopping import Cost, Rule
from ebem_dist.growth.view import View
from ebem_dist.mixture.data import Data
from ebem_dist.mixture.em import Fit, em
from ebem_dist.mixture.family import Family
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.summary import thin

PATIENCE = 2
"""Moves in a row that may fail to pay before growth turns back."""
UNEXPLAINED = 0.015
"""The Gaussianity, in nats, above which a search that has ended is tried from new seeds."""
_FRESH = 3
"""Untried components whose splits are tried at each step."""
_LARGE_SAMPLE = 1 << 14


class State(NamedTuple):
    """A mixture on the growth path."""

    move: str
    fit: Fit
    cost: Cost
    gaps: Array
    parent: "State | None"


@dataclass(frozen=True)
class Stage:
    """One set of data on which the loop runs: a sample, or all."""

    data: Data
    converge: Callable[[Mixture], Fit]
    observations: float
    explores: bool
    """Passes are cheap, so moves that promise nothing are tried too."""
    completes: bool = False
    """Here it is decided whether the data are exactly a mixture."""
    searched: float = 0.0
    """The rows of an earlier stage that drew large samples too, and so found what those show."""


@dataclass
class Growth:
    stage: Stage
    family: Family
    rule: Rule
    plan: FitOptions
    cap: int
    noise_log_density: float | None
    """None where the noise component may not be switched on."""
    rng: np.random.Generator
    observe: Callable[[State], None]
    threads: int
    _view: View | None = field(default=None, init=False)

    def run(self, start: Mixture, parent: State | None) -> tuple[State, str]:
        """The best state reached, and why growth ended."""
        lenient = self.rule
        self.rule = lenient if parent is None else lenient.coarser()
        if self.stage.explores:
            fit = self.stage.converge(start)
        else:
            # Look first: a cluster that the sample missed would drag EM astray.
            fit = Fit(start, self._look(start).log_likelihood)
        best = self._state("more data" if parent else "start", fit, parent)
        best, reason = self._search(best)
        if self.stage.explores and self.rule.reconsiders and (fresh := self._reseed(best)):
            best, reason = self._search(fresh)
        # With noise on, the data mostly have long tails, and are no exact mixture.
        if self.stage.completes and self.rule is not lenient and not best.fit.mixture.noise:
            best = self._complete(best, lenient)
        if not best.fit.iterations:
            best = best._replace(fit=self.stage.converge(best.fit.mixture))
        return best, reason

    def _search(self, best: State) -> tuple[State, str]:
        """Grow and shrink in turn until neither helps."""
        while True:
            before = best
            best, frontier, reason = self._grow(best)
            if not (self.stage.explores and self.rule.reconsiders):
                return best, reason
            if frontier is best and self.rule.satisfied(self._look(best.fit.mixture)):
                return best, reason
            turned = best
            best = self._shrink(frontier, best)
            if best is turned and frontier is not best:
                best = self._shrink(best, best)
            if best is turned or not self._improves(best.cost, before.cost, 1e-4):
                return best, reason

    def _complete(self, best: State, lenient: Rule) -> State:
        """A few more components that gain little, if after them nothing is left to gain.

        That tells overlapping Gaussians from a shape that no number of them fits.
        """
        trial, current = replace(self, rule=lenient), best
        chance = 2 * (self.family.component_parameters + 1) / self.stage.observations
        while len(current.fit.mixture) <= min(len(best.fit.mixture) * 7 // 6 + 3, self.cap):
            view = self._look(current.fit.mixture)
            options = [move for move in self._splits(view, len(view.mixture)) if move.gain > chance]
            fits = (self._settle(move.mixture) for move in options[:2])
            cost = trial._cost(current.fit)
            if not (fit := next((f for f in fits if self._improves(trial._cost(f), cost)), None)):
                if options[2:]:
                    break
                if current is best:
                    return best
                # A split may have been credited with what EM had still to gain without it.
                current = current._replace(cost=cost)
                current = trial._shrink(current, current) if self.stage.explores else current
                self.observe(current)
                return current._replace(cost=self._cost(current.fit))
            current = self._state("split", fit, current)
        return best

    def _reseed(self, best: State) -> State | None:
        """A better state from round components, if the gaps say that much is unexplained.

        Splits alone turn a regular grid of clusters into stripes, which no single move undoes.
        """
        mixture, n = best.fit.mixture, self.stage.observations
        unexplained = float(mixture.weights @ best.gaps)
        least = max(UNEXPLAINED, 1.5 / math.sqrt(n))
        if many := len(mixture) >= 24 and least == UNEXPLAINED:
            unexplained = max(unexplained, least)  # Among so many, a few stripes do not show.
        if unexplained < least or len(mixture) < 4:
            return None
        rows, weights = thin(*self._look(mixture).pooled(), 1 << 14, self.rng)
        own, found, floor = self.family.component_parameters, None, best.fit.log_likelihood
        most, price = min(self.cap, len(rows) // (5 * own)), best.cost[1] + floor
        counts = sorted(
            {min(int(len(mixture) * times), self.cap) for times in (1 + many / 3, 2, 4)}
        )
        while counts and (count := counts.pop(0)) <= most:
            if (count / len(mixture) - 1) * price > 6 * unexplained and found is None:
                break  # Not even all that is unexplained could pay for these.
            fit = self._settle(starts.compact(rows, weights, count, self.family, self.rng))
            chance = 3 * count * own / n
            striking = fit.log_likelihood > floor + chance + 2 * UNEXPLAINED
            ahead = fit.log_likelihood > best.fit.log_likelihood + chance / 4
            if (striking and ahead and count >= 4 * len(mixture)) or self._may_pay(fit, best):
                state = self._state("reseed", fit, best)
                state = self._shrink(state, state)
                if self._improves(state.cost, best.cost):
                    found = best = state
            spared = found is not None and len(best.fit.mixture) < 0.9 * count
            if striking and not (counts or spared) and count < most:
                counts.append(min(count * 4 // 3, most))
        return found

    def _may_pay(self, fit: Fit, best: State) -> bool:
        """Spare components will go, so half of what they cost is forgiven."""
        spare = self._cost(fit._replace(log_likelihood=best.fit.log_likelihood))[1] - best.cost[1]
        return self._cost(fit)[1] - max(spare, 0) / 2 < best.cost[1]

    def _grow(self, best: State) -> tuple[State, State, str]:
        """Add components while it pays, and a little beyond: the best and the last state."""
        current, stalls = best, 0
        # A random split fails by bad luck too.
        patience = PATIENCE * self.stage.explores * (4 if self.plan.split == "spectral" else 1)
        while True:
            view = self._look(current.fit.mixture)
            if not stalls and (reason := self.rule.satisfied(view)):
                return current, current, reason
            if len(best.fit.mixture) >= self.cap and not self.rule.reconsiders:
                return best, current, self._capped
            options = self._propose(view, current, stalls) if stalls <= patience else []
            move = options[0] if options else None
            if move is not None and not move.tested and self._is_dear(view.mixture):
                move = None
            if move is None or (len(move.mixture) > self.cap and not self.stage.explores):
                return best, current, self.rule.reason if move is None else self._capped
            if move.name == "split" and not best.fit.iterations:
                # Or the split would be credited with all that EM gains on these data.
                current = best = self._state(best.move, self._settle(view.mixture), best.parent)
                continue
            name, fit = self._first_admissible(options[: 3 if not stalls else 1], current)
            current = self._state(name, fit, current)
            if not self._improves(current.cost, best.cost):
                stalls += 1
            elif len(current.fit.mixture) > self.cap:
                return best, current, self._capped
            else:
                best, stalls = current, 0
                self.observe(best)

    def _shrink(self, current: State, best: State) -> State:
        """Take components away down to the best state's number, and on while it pays."""
        while trials := [
            (self._cost(fit := em(self.stage.data, move.mixture, self.family, 0, 2)), fit, move)
            for move in moves.reductions(current.fit.mixture, self.noise_log_density)
            if self.plan.noise is not True or move.mixture.noise
        ]:
            trials.sort(key=lambda trial: trial[0])
            finalists = trials[: 1 if trials[0][0] < current.cost else 2]
            settled = [(self._settle(fit.mixture), move.name) for _, fit, move in finalists]
            fit, name = min(settled, key=lambda pair: self._cost(pair[0]))
            if self._improves(self._cost(fit), best.cost) and len(fit.mixture) <= self.cap:
                current = best = self._state(name, fit, current)
                self.observe(best)
            elif len(fit.mixture) > len(best.fit.mixture):
                current = self._state(name, fit, current)
            else:
                break
        return best

    def _propose(self, view: View, current: State, stalls: int) -> list[Move]:
        """Moves, by the cost that they promise."""

        def promise(move: Move) -> Cost:
            return self._cost(Fit(move.mixture, current.fit.log_likelihood + move.gain))

        def pays(move: Move) -> bool:
            return move.tested and promise(move) < current.cost

        if self.plan.growth == "sequential":
            return list(moves.addition(view, self.plan.R, self.plan.m0, stalls))
        options = self._splits(view, _FRESH if self.rule.reconsiders else 2)
        if self.rule.reconsiders:
            options += moves.birth(view, strict=not self.stage.explores)
            if self.noise_log_density is not None and not view.mixture.noise:
                options += filter(pays, moves.noise_on(view, self.noise_log_density))
            if not any(map(pays, options)):
                options += self._splits(view, len(view.mixture))
            if not self.stage.explores:
                options = list(filter(pays, options))
        return sorted(options, key=promise)

    def _first_admissible(self, options: list[Move], current: State) -> tuple[str, Fit]:
        """A split can end on a few outliers, which the noise or another move serves better."""
        first = options[0].name, self._settle(options[0].mixture)
        if self._cost(first[1])[0] > current.cost[0] and self.plan.n_components is None:
            for move in options[1:]:
                if move.tested and self._cost(fit := self._settle(move.mixture)) < current.cost:
                    return move.name, fit
        return first

    def _splits(self, view: View, fresh: int) -> list[Move]:
        mixture, ranking = view.mixture, self.rule.suspects(view)
        splitter = SPLITS[self.plan.split]
        if splitter is by_likelihood:
            splitter = partial(by_likelihood, hasty=self.rule.reconsiders)
        if self.plan.split != "likelihood":
            view.forget_split(ranking[0])
            ranking = ranking[:1]
        elif self.rule.reconsiders and not self.stage.explores:
            known = mixture.weights * self.stage.searched > _LARGE_SAMPLE / 2
            ranking = [k for k in ranking if not known[k] or view.gaps[k] > 0.2]
        own = self.family.component_parameters + 1
        found = view.splits(splitter, ranking, fresh, self.threads if own > 100 else 1)
        gains = {
            k: mixture.weights[k] * (s.gain or 0) for k, s in found.items() if s.gain != -math.inf
        }
        options = []
        for k in sorted(gains, key=gains.__getitem__, reverse=True)[:4]:
            (halves, gain), size = found[k], max(len(view.samples[k]), 2)
            weights = halves.weights * mixture.weights[k]
            pair = Mixture(weights, halves.means, halves.covariances)
            tested = (gain or 0) > max(own * math.log(size) / (2 * size), self.plan.min_gain)
            options.append(
                Move("split", mixture.replace(mixture.without(k), pair), gains[k], tested)
            )
        return options

    def _settle(self, mixture: Mixture) -> Fit:
        """EM, without any component that it leaves empty."""
        fit = self.stage.converge(mixture)
        if 0 < fit.mixture.noise * self.stage.data.total < 0.1 and not self.plan.noise:
            fit = fit._replace(mixture=fit.mixture.with_noise(0.0, 0.0))
        alive = fit.mixture.weights * self.stage.data.total > 1e-3
        return fit if alive.all() else self._settle(fit.mixture.replace(np.flatnonzero(alive)))

    def _is_dear(self, mixture: Mixture) -> bool:
        """Whether EM takes too long to try a move that promises nothing."""
        work = self.stage.observations * len(mixture) * self.family.component_parameters
        return work > 2e8 and self.rule.reconsiders and self.plan.n_components is None

    def _look(self, mixture: Mixture) -> View:
        if self._view is None or self._view.mixture is not mixture:
            size = max(self.plan.drawn, 8 * self.family.component_parameters)
            if self.rule.reconsiders:  # More data are worth their time only with larger samples.
                large = self.stage.observations > 1 << 15 or not self.stage.explores
                size = max(size, large * _LARGE_SAMPLE)
            self._view = View(
                self.stage.data,
                mixture,
                self.family,
                estimator=self.plan.entropy,
                size=size,
                rng=self.rng,
                earlier=self._view,
            )
        return self._view

    def _state(self, move: str, fit: Fit, parent: State | None) -> State:
        return State(move, fit, self._cost(fit), self._look(fit.mixture).gaps, parent)

    def _cost(self, fit: Fit) -> Cost:
        return self.rule.cost(fit.mixture, fit.log_likelihood, self.family, self.stage.observations)

    def _improves(self, cost: Cost, other: Cost, margin: float = 0.0) -> bool:
        """Lower by more than the half nat in all, or the rounding, that EM leaves open."""
        margin = max(margin, 0.5 / self.stage.observations, 1e-6)
        return (cost[0], cost[1] + margin) < other

    @property
    def _capped(self) -> str:
        return f"the cap of {self.cap} components was reached"
