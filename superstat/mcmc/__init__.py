"""Many-chain HMC and Metropolis–Hastings on a plain log density, in JAX and optax.

Chains lie on the last axis everywhere: a position has shape (dimension, chain).
"""
