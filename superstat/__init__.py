"""Bayesian type-B superstatistics on JAX and NumPyro.

Names load on first use, so that the command line starts without JAX.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
