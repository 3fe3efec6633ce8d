"""When diagonal or tied covariances may describe the data more briefly than full ones."""

from ebem_dist.growth.context import FitContext
from ebem_dist.growth.moves.reseeding import seeds
from ebem_dist.growth.search import GrowthSearch, State, may_pay
from ebem_dist.mixture.em import em
from ebem_dist.mixture.gaussians import Mixture

_SCARCE = 10
"""Under this many points per parameter, full covariances may cost more than they explain."""


def simpler_forms(full: GrowthSearch, context: FitContext) -> dict[str, Mixture | None]:
    """The covariance types that are worth a search too, each with its start if it needs one."""
    best, n, d = full.best, full.stage.observations, len(context.family.blur)

    def briefly(name: str, start: Mixture) -> State:
        family = context.with_covariance(name).family
        found = em(full.stage.data, start, family, full.stage.tol, 16)
        return State("start", found, context.criterion.cost(*found[:2], family, n))

    forms: dict[str, Mixture | None] = {}
    if d > 2 and n < _SCARCE * context.family.parameters(best.count + 1):
        # More components can win back about what the full ones leave unexplained.
        reach = best.cost.length + max(3 * float(best.fit.mixture.weights @ full.gaps), 0.1)
        no_guide = best.cost.flaws or n < 4 * d * d
        # With hardly more points than columns, any cloud looks split along some direction.
        for name in ("diag", "tied") if n > 8 * d else ("diag",):
            if no_guide or briefly(name, best.fit.mixture).cost.length < reach:
                forms[name] = None
    # Many small, alike clusters cannot each pay for a covariance, but together they pay for one.
    tied = context.with_covariance("tied").family
    if "tied" not in forms:
        fresh = seeds(full.survey(best.fit.mixture), tied, n, context.criterion.most)
        if fresh and may_pay(state := briefly("tied", fresh), best):
            forms["tied"] = state.fit.mixture
    return forms
