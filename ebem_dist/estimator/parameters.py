"""The parameters that both estimators take, and their translation into options."""

import re
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from ebem_dist.errors import UsageError
from ebem_dist.growth.options import FitOptions
from ebem_dist.mixture.threads import available_cores
from ebem_dist.settings import SETTINGS
from ebem_dist.settings.fitting import Search


class _AbsentIfNone:
    """scikit-learn takes any estimator that has an attribute `transform` for a transformer."""

    def __get__(self, instance: Any, _owner: type) -> Any:
        if instance is not None and vars(instance).get("transform") is None:
            raise AttributeError(f"This {type(instance).__name__} has no transform.")
        return None if instance is None else vars(instance)["transform"]

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)["transform"] = value


@dataclass(repr=False, eq=False)
class Parameters(Search, BaseEstimator):  # type: ignore[misc]
    n_components: int | None = None
    _: KW_ONLY
    transform: Any = _AbsentIfNone()
    resolution: Any = FitOptions.resolution
    reg_covar: float | None = FitOptions.reg_covar
    tol: float = FitOptions.tol
    max_iter: int = FitOptions.max_iter
    random_state: Any = 0
    n_jobs: int | None = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self._get_param_names()}

    def _options(self, **more: Any) -> FitOptions:
        shared = {
            name: SETTINGS[name].check(value, name)
            for name, value in self.search_values().items()
            if value is not None or SETTINGS[name].default is not None
        }
        if self.n_components is not None:
            SETTINGS["k"].check(self.n_components, "n_components")
        require("max_iter", self.max_iter, Integral, 1)
        require("tol", self.tol, Real, 0)
        require("reg_covar", self.reg_covar or 0, Real, 0)
        for value in np.ravel(0 if self.resolution is None else self.resolution).tolist():
            require("resolution", value, Real, 0)
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        own = ("n_components", "resolution", "transform", "reg_covar", "tol", "max_iter")
        given = shared | {name: vars(self).get(name) for name in own} | more
        return FitOptions(seed=int(seed), **{k: v for k, v in given.items() if v is not None})

    @property
    def _threads(self) -> int:
        return available_cores() if self.n_jobs is None or self.n_jobs < 1 else self.n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def require(name: str, value: Any, kind: type, least: float) -> None:
    if not (isinstance(value, kind) and value >= least):  # type: ignore[operator]
        noun = "a whole number" if kind is Integral else "a number"
        raise UsageError(f"{name} is {value!r}. Give {noun} of at least {least}.")


def in_python_terms(note: str) -> str:
    """A note of the fit, with parameters in the place of the command's flags."""
    note = note.replace("--group N or -k N", "n_components").replace("--columns", "columns")
    note = note.replace("--transform arcsinh", 'transform="arcsinh"')
    return re.sub(r"--([a-z-]+)", lambda flag: flag[1].replace("-", "_"), note)
