"""The search's tuned values, each with the data that need it. benchmarks/ablation.py varies them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    first_sample: int = 1 << 14
    """Rows on which growth begins. More rows do not make overlapping components any cheaper."""
    patience: int = 2
    """Steps in a row that may fail. On curves and rings, one split can fail where two pay."""
    rivals: int = 4
    """Moves of doubtful worth that race for two iterations of EM. Shapes and outliers need them."""
    in_batches: bool = True
    """Make all moves that promise to pay at once. Without it, time grows with the square of K."""
    screens: bool = True
    """Try first to split the components whose entropy gap could pay for it."""
    completes: bool = True
    """On large data, look whether a few faint components make the mixture exact."""
    simpler_covariances: bool = True
    """Try diagonal and tied covariances too, for few rows in many columns and many small clusters."""
    quick_work: float = 2e8
    """Rows times parameters, up to which moves that promise nothing are tried: 64 columns exceed it."""
    careful_from: float = 1 << 22
    """The pixels from which one model is worth a search that chance hardly sways, as on BSDS500."""
    without: tuple[str, ...] = ()
    """Proposers, and starts of a split, that are left out."""
