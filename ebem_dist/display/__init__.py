"""Figures, previews and notebook displays."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ebem_dist.display.markup import model_html
    from ebem_dist.display.plots import plot_history, plot_model

__all__ = ["model_html", "plot_history", "plot_model"]


def __getattr__(name: str) -> Any:
    """Matplotlib is imported on first use."""
    if name not in __all__:
        raise AttributeError(name)
    home = "markup" if name == "model_html" else "plots"
    return getattr(import_module(f"{__name__}.{home}"), name)
