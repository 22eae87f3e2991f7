"""Integrals, roots and special functions that run under `jit`, `vmap` and `grad`."""
