"""Splits: entropy says which components to try, and a fit to each one's sample what it gains."""

import math
from collections.abc import Iterator

import numpy as np

from ebem_dist.growth.criteria import Gaussianity, mdl_price
from ebem_dist.growth.moves.halves import by_likelihood, principal_axis, spectral
from ebem_dist.growth.moves.move import Move, Position
from ebem_dist.growth.survey import Split, Survey
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.threads import spread


def split(at: Position) -> Iterator[Move]:
    survey, suspects = at.survey, at.criterion.suspects(at.survey)
    if at.options.split != "likelihood":
        yield from _as_published(at, suspects[0])
    elif isinstance(at.criterion, Gaussianity):
        known = [k for k in suspects if survey.findings[k].split]
        fresh = [k for k in suspects if k not in known]
        for move in _tried(at, known + (fresh if at.stage.careful else fresh[:2])):
            assert move.added is not None
            needed = at.criterion.needed_gain(survey, move.removed[0], move.added)
            if needed < math.inf:
                yield move._replace(needed=needed)
    elif not at.stage.screens or len(suspects) + 16 < at.criterion.fewest:
        yield from _tried(at, suspects)
    else:
        # The gap is the most that splits can gain on a component, so most need no trial.
        plain = survey.gaps > 2 * survey.gap_errors
        enough = (survey.mixture.weights * survey.gaps > at.price) | (survey.gaps > 0.15)
        chosen = [k for k in suspects if plain[k] and enough[k]]
        moves = list(_tried(at, chosen))
        yield from moves
        if at.stage.thorough and not any(move.measured and move.gain > at.price for move in moves):
            # Failing those, try the three least Gaussian others, and all whose gap may be misread.
            hope = survey.mixture.weights * (survey.gaps + survey.gap_errors)
            others = [k for k in suspects if k not in chosen]
            yield from _tried(at, [k for k in others if hope[k] > at.price or k in others[:3]])


def _as_published(at: Position, k: int) -> Iterator[Move]:
    """The thesis splits the least Gaussian component unseen. Its random split gets a few draws."""
    parent = at.survey.mixture.replace(np.array([k]))
    if at.options.split == "principal":
        yield _move(at.survey, k, principal_axis(parent))
    else:
        for _ in range(at.options.tuning.rivals):
            yield _move(at.survey, k, spectral(parent, at.survey.rng))


def _tried(at: Position, components: list[int]) -> Iterator[Move]:
    survey, findings = at.survey, at.survey.findings

    def attempt(k: int) -> None:
        findings[k].split = by_likelihood(
            survey.mixture.replace(np.array([k])),
            survey.sample(k),
            survey.family,
            hasty=at.criterion.reconsiders,
            without=at.options.tuning.without,
        )

    # Trials on small covariances are mostly Python, which threads would only slow.
    threads = at.threads if survey.family.component_parameters > 100 else 1
    spread(attempt, [k for k in components if not findings[k].split], threads)
    for k in components:
        if (found := findings[k].split) and found.gain != -math.inf:
            yield _move(survey, k, found)


def _move(survey: Survey, k: int, found: Split) -> Move:
    weight, size, gain = survey.mixture.weights[k], max(survey.sizes[k], 2), found.gain or 0.0
    halves = Mixture(found.halves.weights * weight, found.halves.means, found.halves.covariances)
    return Move("split", (k,), halves, weight * gain, gain > mdl_price(survey.family, size))
