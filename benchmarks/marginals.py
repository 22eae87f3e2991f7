"""The log-normal marginal against scipy.integrate.quad, and what the other laws cost a point."""

import math
import time
from collections.abc import Callable

import jax
import numpy as np
from numpyro import distributions as dist
from scipy import integrate, special

import superstat as ss

POINTS, PEER_POINTS, REPEATS = 100_000, 2_000, 7
MU, S = 0.0, 1.0
local, mixing = ss.local, ss.mixing


def timed(run: Callable) -> float:
    start = time.perf_counter()
    jax.block_until_ready(run())
    return time.perf_counter() - start


def by_quad(values: np.ndarray, tolerance: float, widths: float) -> np.ndarray:
    """quad at its best: in log β, centred on the mode, scaled by it, and with `math` alone."""
    modes = MU + S**2 - special.lambertw(S**2 * values * math.exp(MU + S**2)).real
    logs, exp, bend = [], math.exp, 0.5 / S**2
    for u, mode in zip(values.tolist(), modes.tolist(), strict=True):
        rate = u * exp(mode)
        top = mode - rate - bend * (mode - MU) ** 2
        right = widths / math.sqrt(rate + 2 * bend)
        left = min(widths * S, right + widths**2 / (2 * rate))
        area = integrate.quad(
            lambda x, u=u, top=top: exp(x - u * exp(x) - bend * (x - MU) ** 2 - top),
            mode - left,
            mode + right,
            epsabs=0,
            epsrel=tolerance,
        )[0]
        logs.append(top + math.log(area / (S * math.sqrt(2 * math.pi))))
    return np.array(logs)


def race() -> None:
    law = ss.Superstatistics(local.Exponential(), mixing.LogNormal(MU, S))
    u = law.sample(jax.random.key(0), (POINTS,))
    few = np.array(u[:PEER_POINTS])
    exact = by_quad(few, 1e-13, 9.0)

    def error(found: np.ndarray) -> float:
        return float(np.max(abs(found - exact) / np.maximum(1, abs(exact))))

    ours = jax.jit(law.log_prob)
    our_error = error(np.array(ours(u))[:PEER_POINTS])
    # quad is far more exact than it promises, so it gets the loosest request that still matches.
    tolerance = next(
        t for t in 10.0 ** -np.arange(1, 13) if error(by_quad(few, t, 6.6)) <= our_error
    )
    times = np.array(
        [
            [
                timed(lambda: ours(u)) / POINTS,
                timed(lambda: by_quad(few, tolerance, 6.6)) / len(few),
            ]
            for _ in range(REPEATS)
        ]
    )
    (our_time, peer_time), ratios = np.median(times, axis=0) * 1e6, times[:, 1] / times[:, 0]
    print(f"ours: {our_time:.3f} µs a point, error {our_error:.1e}")
    peer_error = error(by_quad(few, tolerance, 6.6))
    print(f"quad, epsrel={tolerance:g}: {peer_time:.1f} µs a point, error {peer_error:.1e}")
    print(f"ratio {np.median(ratios):.0f} ({ratios.min():.0f} to {ratios.max():.0f})\n")


def costs() -> None:
    well = local.Boltzmann(lambda u: (u**2 - 1) ** 2)
    u = np.random.default_rng(0).exponential(size=5_000)
    pairs = {
        "exponential, χ²": (local.Exponential(), mixing.ChiSquare(3, 1)),
        "exponential, log-normal": (local.Exponential(), mixing.LogNormal(0, 1)),
        "Maxwell, inverse χ²": (local.Maxwell(), mixing.InverseChiSquare(3, 1)),
        "Gaussian, uniform": (local.Gaussian(), mixing.Uniform(1, 2)),
        "Gaussian, Pareto": (local.Gaussian(), dist.Pareto(1.0, 2.0)),
        "double well, χ²": (well, mixing.ChiSquare(3, 1)),
    }
    for name, pair in pairs.items():
        law = ss.Superstatistics(*pair)
        for method in (law.log_prob, law.log_survival):
            first, *rest = (timed(lambda method=method: method(u)) for _ in range(4))
            each = np.median(rest) / len(u) * 1e6
            print(f"{name:24} {method.__name__:13} first call {first:4.1f} s, then {each:.2f} µs")

    def log_likelihood(tilt: float) -> jax.Array:
        tilted = local.Boltzmann(lambda u: (u**2 - 1) ** 2 + tilt * u)
        return ss.Superstatistics(tilted, mixing.ChiSquare(3, 1)).log_prob(u[:100]).sum()

    gradient = jax.jit(jax.grad(log_likelihood))
    first, *rest = (timed(lambda: gradient(0.1)) for _ in range(4))
    print(
        f"gradient in a well's tilt, 100 points: first {first:.0f} s, then {np.median(rest):.2f} s"
    )


if __name__ == "__main__":
    with jax.enable_x64(True):
        race()
        costs()
