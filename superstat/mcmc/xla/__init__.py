"""Fast and safe code from XLA's CPU compiler. `lower` makes it from a function."""

from superstat.mcmc.xla.lowering import lower

__all__ = ["lower"]
