"""Gaussian mixtures that find their own number of components, on Dask."""

import lazy_loader

# Imported on first use, so that the command line starts at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
