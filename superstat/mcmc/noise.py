"""Random numbers for many iterations of all chains.

This is JAX's own generator, Threefry-2x32 with 20 rounds, written out so that it fuses into one
vector kernel. JAX 0.10 runs it on the CPU as a loop that costs more than a small model's gradient.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


class Noise(NamedTuple):
    normal: Array  # (dimension, chain)
    uniform: Array  # (chain,)


def random_bits(key: Array, iterations: Array, size: int, chains: int) -> Array:
    """Words (iteration, size, chain), each a pure function of its place and the two-word `key`."""
    words = (key[0], key[1], key[0] ^ key[1] ^ np.uint32(_KEY_PARITY))
    shape = (len(iterations), size, chains)
    high = jnp.broadcast_to(iterations.astype(np.uint32)[:, None, None] + words[0], shape)
    row, chain = (lax.broadcasted_iota(np.uint32, shape, axis) for axis in (1, 2))
    low = row * np.uint32(chains) + chain + words[1]
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            high = lax.add(high, low)
            left = lax.shift_left(low, np.uint32(rotation))
            right = lax.shift_right_logical(low, np.uint32(32 - rotation))
            low = lax.bitwise_xor(high, lax.bitwise_or(left, right))
        high = high + words[group % 3]
        low = low + (words[(group + 1) % 3] + np.uint32(group))
    return high ^ low


def draw_noise(key: Array, first: Array, count: int, size: int, chains: int) -> Array:
    """A block for `count` iterations from `first` on, to be read with `noise_at`.

    Each number has 2²⁴ equally likely values, so the normal ones are exactly symmetric and end at
    5.4 standard deviations.
    """
    bits = random_bits(key, first + jnp.arange(count), size + 1, chains)
    signed = ((bits >> 8).astype(np.int32) * 2 - (2**24 - 1)).astype(np.float32) * 2.0**-24
    # One array for both kinds: XLA would run the generator once for each of two.
    is_normal = lax.broadcasted_iota(np.int32, signed.shape, 1) > 0
    return jnp.where(is_normal, lax.erf_inv(signed), signed)


def noise_at(block: Array, index: Array | int, dtype: DTypeLike) -> Noise:
    numbers = lax.dynamic_index_in_dim(block, index, keepdims=False).astype(dtype)
    return Noise(2**0.5 * numbers[1:], 0.5 + 0.5 * numbers[0])
