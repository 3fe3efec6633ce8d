"""How a mixture is fitted. The jobs, the estimators and the growth loop share these fields."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal

from ebem_dist.settings.declare import IMAGES, Effect, setting


@dataclass(kw_only=True, eq=False, repr=False)
class Search:
    """The search for the number of components."""

    DEFAULTS: ClassVar[dict[str, Any]] = {"effect": Effect.MODEL}

    max_components: int = setting(
        256, "The most components to try.", "N", ge=1, le=1024, by_kind={IMAGES: 16}
    )
    covariance_type: Literal["auto", "full", "tied", "diag", "spherical"] = setting(
        "auto",
        "The covariances' form; auto is full, simpler for few rows, or projected for many features.",
    )
    stop: Literal["mdl", "mmdl", "mml", "gap", "ratio"] = setting(
        "mdl", "The rule that ends growth.", by_kind={IMAGES: "gap"}
    )
    threshold: float | None = setting(
        None, "The threshold of --stop gap (0.2 nats) or ratio (0.1).", "X", gt=0
    )
    penalty: float = setting(
        0.5, "The cost of a parameter; larger values give fewer components.", "X", ge=0
    )
    min_gain: float = setting(0.005, "Nats per point that a split must gain.", "X", ge=0)
    entropy: Literal["knn", "mst", "kmst", "parzen", "parzen-rule"] = setting(
        "knn", "The entropy estimator."
    )
    split: Literal["likelihood", "principal", "spectral"] = setting(
        "likelihood", "How a component is split."
    )
    growth: Literal["split", "sequential"] = setting("split", "How components are added.")
    R: float = setting(
        5.0, "Sequential growth: the density ratio of badly explained points.", "X", gt=1
    )
    m0: int = setting(10, "Sequential growth: the fewest such points for a component.", "N", ge=1)
    noise: bool | None = setting(
        None, "A uniform component for outliers; by default where it helps, for points."
    )
    select_features: bool = setting(False, "Leave out features that add nothing to the clustering.")
    device: Literal["auto", "cpu", "cuda"] = setting(
        "auto", "Where a fit runs; auto takes a GPU where one pays.", effect=Effect.RUN
    )

    def search_values(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(Search)}


@dataclass(kw_only=True)
class Fitting(Search):
    k: int | None = setting(
        None, "Exactly N components; by default EBEM chooses.", "N", ge=1, le=1024
    )
    model: str | None = setting(None, "Apply the model in this store, and fit nothing.", "STORE")
    seed: int = setting(0, "Seeds every random choice.", "N", ge=0)
    transform: str | None = setting(
        None,
        "Fit arcsinh(value / COFACTOR) or the log of each value, for counts and intensities with "
        "long tails. The cofactor is 5 unless given.",
        "arcsinh[:COFACTOR]|log|none",
        pattern=(
            r"^(none|log|arcsinh(:(?=[0.]*[1-9])\d*\.?\d+([eE][-+]?\d+)?)?)$",
            "none, log, arcsinh, or arcsinh:COFACTOR with a positive number, such as arcsinh:150",
        ),
    )
    resolution: float | None = setting(
        None, "Ignore detail under this σ, in the data's units after any transform.", "X", ge=0
    )
