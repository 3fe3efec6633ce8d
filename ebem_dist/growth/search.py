"""The one search: forward and backward over mixtures, on one cost.

Walk forward, adding components while that pays and a little beyond. Walk back, taking them away.
Repeat while the way back finds something better; then try the same from fresh seeds.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.growth.criteria import Cost, Criterion
from ebem_dist.growth.moves import AFRESH, BACKWARD, FORWARD
from ebem_dist.growth.moves.move import Move, Position, Proposer, make
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.schedule import Stage
from ebem_dist.growth.survey import Survey
from ebem_dist.mixture.em import Fit, em
from ebem_dist.mixture.family import Family
from ebem_dist.mixture.gaussians import Mixture


class State(NamedTuple):
    """A mixture that the search has reached, and the move that led to it."""

    move: str
    fit: Fit
    cost: Cost

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.fit.mixture)


def may_pay(fresh: State, best: State) -> bool:
    """Whether a reseeded fit is worth pruning, which will remove some of its components.

    So only half its extra penalty counts, or a third if it has many times as many.
    """
    gain = fresh.fit.log_likelihood - best.fit.log_likelihood
    return gain * (2 if fresh.count > 4 * best.count else 1) > fresh.cost.length - best.cost.length


@dataclass
class GrowthSearch:
    """The search on one stage's data. `on_better` sees each best state, and its gaps."""

    stage: Stage
    family: Family
    criterion: Criterion
    options: FitOptions
    noise_log_density: float | None
    """None where the uniform component may not be switched on."""
    rng: np.random.Generator
    on_better: Callable[[State, Array], None]
    threads: int = 1
    best: State = field(init=False)
    gaps: Array = field(init=False)
    """Of the best state's components."""
    runner_up: State | None = field(default=None, init=False)
    """The last mixture that had more components than the best one, and did not pay."""
    capped: bool = field(default=False, init=False)
    """Whether more components than the criterion allows would have paid."""
    _survey: Survey | None = field(default=None, init=False)

    def run(self, start: Mixture, name: str) -> State:
        # On all the data, look first: a cluster that the sample missed would drag EM astray.
        on_all = not self.stage.is_sample
        fit = Fit(start, self.survey(start).log_likelihood) if on_all else self._converge(start)
        self._keep(self._state(name, fit))
        if not self.criterion.reconsiders:
            self._until_met()
        elif self.stage.thorough:
            while self._backward(self._forward()) or self._afresh():
                pass
        elif self.best.count < self.criterion.most:
            self._forward()
        if not self.best.fit.iterations:
            self.best = self._state(self.best.move, self.stage.converge(self.best.fit.mixture))
        return self.best

    def survey(self, mixture: Mixture) -> Survey:
        if self._survey is None or self._survey.mixture is not mixture:
            self._survey = Survey(
                self.stage.data,
                mixture,
                self.family,
                estimator=self.options.entropy,
                size=max(self.stage.drawn, 8 * self.family.component_parameters),
                readings=8 if self.stage.careful else 1,
                rng=self.rng,
                earlier=self._survey,
            )
        return self._survey

    def _forward(self) -> State:
        """The last state of the walk, which may lie beyond the best."""
        current, failures = self.best, 0
        patience = self.options.tuning.patience * (2 if self.options.moves_blindly else 1)
        while failures < (patience if self.stage.thorough else 1):
            if (reached := self._step(current, FORWARD[self.options.growth])) is None:
                break
            current = reached
            failures = 0 if self._accept(current) else failures + 1
            if failures == 1:
                self.runner_up = current
            if self.best.count == self.criterion.most < current.count:
                self.capped |= current.cost.length < self.best.cost.length
        return current

    def _backward(self, current: State) -> bool:
        """Walk down to the best state's size, and on while that pays. Whether any was better."""
        turned = self.best
        while (reached := self._step(current, BACKWARD)) is not None:
            if self._accept(reached) or self.best.count < reached.count < current.count:
                current = reached
            elif current is self.best:
                break
            else:
                current = self.best
        return self.best is not turned

    def _afresh(self) -> bool:
        """Whether fresh seeds lead to a better state."""
        before = self.best
        if (fresh := self._step(before, AFRESH)) is None or not may_pay(fresh, before):
            return False
        self._accept(fresh)
        self._backward(fresh)
        return self.best is not before

    def _until_met(self) -> None:
        """The thesis's loop: one component more at a time, until the criterion is met."""
        while self.criterion.suspects(self.survey(self.best.fit.mixture)):
            before = self.best.fit
            moves = self._proposals(before.mixture, FORWARD[self.options.growth][:1])
            if not moves:
                return
            move = max(moves, key=lambda one: one.gain - max(one.needed, 0))
            if len(before.mixture) >= self.criterion.most:
                self.capped = move.gain > move.needed / 2  # EM about doubles what a trial gains.
                return
            fit = self._converge(self._make([move], before.mixture))
            reached = self._state(move.name, self._relocated(fit) if self.stage.careful else fit)
            gain = reached.fit.log_likelihood - before.log_likelihood
            if gain < move.needed or not self._accept(reached):
                return

    def _relocated(self, fit: Fit) -> Fit:
        """The likeliest mixture of the same size that splits and merges find from this one."""
        if (count := len(fit.mixture)) < 3:
            return fit
        tuning = replace(self.options.tuning, patience=1, without=("birth", "reseed"))
        inner = replace(
            self,
            stage=replace(self.stage, careful=False),
            criterion=Criterion(count, count),
            options=replace(self.options, tuning=tuning),
            on_better=lambda *_: None,
        )
        return inner.run(fit.mixture, "").fit

    def _step(self, current: State, proposers: list[Proposer]) -> State | None:
        """Make all the moves that promise to pay. Failing that, let the likeliest ones race."""
        mixture = current.fit.mixture
        if self.criterion.is_settled(self.survey(mixture)):
            return None
        moves = self._proposals(mixture, proposers)
        profits = [move.gain - self._charge(move, mixture) for move in moves]
        order = np.argsort(profits, kind="stable")[::-1]
        paying = [moves[i] for i in order if moves[i].measured and profits[i] > 0]
        if (wanted := (self.criterion.fewest - current.count) // 2) > max(len(paying), 8):
            paying = [moves[i] for i in order[:wanted]]  # So many are asked for that any will do.
        if batch := self._batch(paying, current.count):
            reached = self._state(batch[0].name, self._converge(self._make(batch, mixture)))
            if self._is_better(reached, current) or not self.stage.thorough:
                return reached
        if not (moves and self._can_gamble(current)):
            return None
        rivals = [moves[i] for i in order[: self.options.tuning.rivals]]
        name, start = rivals[0].name, self._make(rivals[:1], mixture)
        if len(rivals) > 1:
            fits = (
                em(self.stage.data, self._make([m], mixture), self.family, 0, 2) for m in rivals
            )
            raced = [self._state(move.name, fit) for move, fit in zip(rivals, fits, strict=True)]
            winner = min(raced, key=lambda state: state.cost)
            name, start = winner.move, winner.fit.mixture
        return self._state(name, self._converge(start))

    def is_quick(self, state: State) -> bool:
        """Whether EM from this state takes little enough time for moves that promise nothing."""
        work = self.stage.observations * state.count * self.family.component_parameters
        return work < self.options.tuning.quick_work

    def _can_gamble(self, state: State) -> bool:
        fewest, most = self.criterion.fewest, self.criterion.most
        affordable = self.stage.thorough and (fewest == most or self.is_quick(state))
        return affordable or not fewest <= state.count <= most

    def _proposals(self, mixture: Mixture, proposers: list[Proposer]) -> list[Move]:
        options, noise = self.options, self.noise_log_density
        at = Position(
            self.survey(mixture), options, self.criterion, self.stage, noise, self.threads
        )
        allowed = [one for one in proposers if one.__name__ not in options.tuning.without]
        return [move for propose in allowed for move in propose(at)]

    def _charge(self, move: Move, mixture: Mixture) -> float:
        """What the move adds to the criterion's penalty, judged by its own components alone."""
        family, n = self.family, self.stage.observations
        parts = [mixture.part(list(move.removed)), move.added or mixture.part([])]
        before, after = (self.criterion.penalty(part, family, n) for part in parts)
        return after - before

    def _batch(self, paying: list[Move], count: int) -> list[Move]:
        """Moves that share no component, and keep the count within the criterion's limits."""
        batch: list[Move] = []
        taken: set[int] = set()
        # Near a limit, go half the way, so that the last components are placed one by one.
        most = count + max((self.criterion.most - count) // 2, 1)
        for move in paying:
            change = len(move.added or ()) - len(move.removed)
            fits = count + change <= most if change > 0 else count + change >= self.criterion.fewest
            if taken.isdisjoint(move.removed) and (fits or not batch):
                batch.append(move)
                taken.update(move.removed)
                count += change
        return batch if self.options.tuning.in_batches else batch[:1]

    def _make(self, moves: list[Move], mixture: Mixture) -> Mixture:
        return make(moves, mixture, self.noise_log_density)

    def _converge(self, mixture: Mixture) -> Fit:
        """EM, without any component that it leaves empty."""
        fit, total = self.stage.converge(mixture), self.stage.data.total
        if 0 < fit.mixture.noise * total < 0.1 and not self.options.noise:
            fit = fit._replace(mixture=fit.mixture.with_noise(0.0, 0.0))
        alive = fit.mixture.weights * total > 1e-3
        alive[fit.mixture.weights.argmax()] = True
        return fit if alive.all() else self._converge(fit.mixture.replace(np.flatnonzero(alive)))

    def _state(self, move: str, fit: Fit) -> State:
        n = self.stage.observations
        return State(
            move, fit, self.criterion.cost(fit.mixture, fit.log_likelihood, self.family, n)
        )

    def _is_better(self, state: State, other: State) -> bool:
        """By half a nat in all; and at the same size, by more than EM stops short of an optimum."""
        margin = max(0.5 / self.stage.observations, 1e-6)
        margin = max(margin, 2 * self.stage.tol) if state.count == other.count else margin
        return (state.cost.flaws, state.cost.length + margin) < other.cost

    def _accept(self, state: State) -> bool:
        """Keep the state if it is the best so far."""
        if better := self._is_better(state, self.best):
            self._keep(state)
        return better

    def _keep(self, state: State) -> None:
        self.best, self.runner_up, self.capped = state, None, False
        self.gaps = self.survey(state.fit.mixture).gaps
        self.on_better(state, self.gaps)
