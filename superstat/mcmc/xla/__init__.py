"""Fast and safe code from XLA's CPU compiler. `lower` is the one way in."""

from superstat.mcmc.xla.lowering import lower

__all__ = ["lower"]
