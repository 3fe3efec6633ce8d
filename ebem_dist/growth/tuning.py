"""The search's tuned values, each with the data that need it. benchmarks/ablation.py varies them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    first_sample: int = 1 << 14
    """Rows on which growth begins. More rows do not make overlapping components any cheaper."""
    patience: int = 2
    """Moves in a row that may fail before the search turns back: one split can fail where two pay."""
    rivals: int = 4
    """Moves of doubtful worth that race for two iterations of EM, of which one goes on."""
    in_batches: bool = True
    """Make all moves that promise to pay at once, so that rounds grow with log K."""
    screens: bool = True
    """Try to split only the components whose entropy gap could pay for it."""
    completes: bool = True
    """On large data, look whether a few faint components make the mixture exact."""
    simpler_covariances: bool = True
    """Where rows are scarce, try diagonal and tied covariances too."""
    quick_work: float = 2e8
    """Rows times parameters, up to which moves that promise nothing are tried."""
    careful_from: float = 1 << 22
    """The pixels from which one model is worth a search that chance hardly sways, as on BSDS500."""
    without: tuple[str, ...] = ()
    """Moves, and starts of a split, that are left out."""
