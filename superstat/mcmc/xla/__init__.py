"""Fast and safe code from XLA: `lower` for the CPU, and options for a GPU."""

from superstat.mcmc.xla.lowering import accelerator_options, lower

__all__ = ["accelerator_options", "lower"]
