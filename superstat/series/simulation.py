"""`simulate`: series whose β changes slowly."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from scipy import signal

from superstat.arguments import require_between, require_count, require_seed
from superstat.compiling import compiled, float64_on_cpu
from superstat.data.columns import as_column
from superstat.errors import InputError
from superstat.laws import beta_law
from superstat.laws.local import Exponential, Gamma, Gaussian, LocalLaw, Maxwell
from superstat.laws.marginal import Superstatistics
from superstat.laws.mixing_parts import MIXTURES, levels_of, members
from superstat.series import copula
from superstat.series.dynamics import DYNAMICS, WANDERING
from superstat.series.scores import ScoreProcess

MOST_NUMBERS = 10**8
_BLOCK = 4096  # One compiled size serves every length.


class Simulated(NamedTuple):
    x: np.ndarray
    beta: np.ndarray


def simulate(
    law: Superstatistics,
    length: int,
    T: float | Sequence[float] = 50,
    tau: float = 0,
    seed: int = 0,
    *,
    dynamics: str = "jumps",
    phi: float | None = None,
    shares: Sequence[float] | None = None,
    feedback: float = 0.0,
) -> Simulated:
    """A series `x`, and the `beta` behind each of its values. β follows the law's mixing law.

    Args:
        law: Any local and mixing law.
        T: The time scale of β, in samples. With 1 the values have a β each, and with `math.inf`
            they share one. For "scales", a list of them.
        tau: The relaxation time of the values, in samples, with φ = exp(−1/tau). A Gaussian or
            Maxwell velocity then follows the Langevin equation, sampled exactly. For exponential
            and gamma values, their normal scores do.
        dynamics: "jumps", or "renewal", redraws β with the probability 1/T at each step. With
            "smooth" it wanders: its normal score is an AR(1) process. For both, the correlation
            after k steps is (1 − 1/T)^k. With "scales" the score is a sum of such processes.
        phi: φ itself, in place of `tau`. It may be negative.
        shares: Of the score's variance, for each T. The default is equal ones.
        feedback: For a Gaussian, exponential or gamma law and a β that wanders: the correlation of
            each value's innovation with the next change in β.
    """
    _check(law, length, seed, dynamics)
    scales, weights = _time_scales(T, shares, dynamics)
    phi, wanders = _phi_of(law.local, tau, phi), dynamics in WANDERING
    require_between("feedback", feedback, -1, 1)
    is_single = isinstance(law.local, Gaussian | Exponential | Gamma) and not law.event_shape
    if feedback and not (wanders and is_single):
        raise InputError(
            'Feedback needs single Gaussian, exponential or gamma values, and "smooth" or "scales".'
        )
    rng, noise = np.random.default_rng(seed), None
    with float64_on_cpu():
        if wanders:
            if feedback or len(scales) > 1:
                noise = rng.normal(size=length)
                process = ScoreProcess.of(scales, weights, np.array(feedback)).take(0)
                scores = process.simulate(noise, rng)
            else:
                scores = autoregression(rng.normal(size=length), 1 - 1 / scales.item())
            beta = _in_blocks(partial(_at_normal, law.mixing), scores)
        else:
            segment = segments(rng, length, scales.item())
            normals = rng.normal(size=(2, segment[-1] + 1))
            beta = _in_blocks(partial(_from_normal, law.mixing), *normals)[segment]
        return Simulated(_values(law.local, beta, phi, rng, noise if feedback else None), beta)


def segments(rng: np.random.Generator, length: int, T: float) -> np.ndarray:
    """For each step, the number of renewals since the first."""
    return np.append(0, np.cumsum(rng.random(length - 1) < 1 / T))


def autoregression(noise: np.ndarray, phi: float) -> np.ndarray:
    """Along the first axis, from a stationary start. Steady noise keeps its variance."""
    scaled = noise * math.sqrt(1 - phi**2)
    scaled[0] = noise[0]
    return signal.lfilter([1.0], [1.0, -phi], scaled, axis=0)


def _given(local: LocalLaw, words: Array, beta: Array) -> Array:
    key = jax.random.wrap_key_data(words[:2], impl="threefry2x32")
    return local.from_standard(local.standard().sample(key, beta.shape), beta)


_at_normal, _from_normal = compiled(beta_law.at_normal), compiled(beta_law.from_normal)
_draw_given = compiled(_given)


def _in_blocks(function: Callable[..., Array], *arrays: np.ndarray) -> np.ndarray:
    length = len(arrays[0])
    blocks = [np.pad(each, (0, -length % _BLOCK), "edge").reshape(-1, _BLOCK) for each in arrays]
    return np.concatenate([np.asarray(each) for each in map(function, *blocks)])[:length]


def _values(
    local: LocalLaw,
    beta: np.ndarray,
    phi: float,
    rng: np.random.Generator,
    innovations: np.ndarray | None,
) -> np.ndarray:
    if (phi or innovations is not None) and isinstance(local, Exponential | Gamma):
        scores = rng.normal(size=len(beta)) if innovations is None else innovations
        return copula.energies(float(local.power), phi, beta, scores)
    if not isinstance(local, Gaussian | Maxwell):

        def draw(block: np.ndarray) -> Array:
            return _draw_given(local, rng.integers(2**32, size=2, dtype=np.uint32), block)

        return _in_blocks(draw, beta)
    noise = rng.normal(size=(len(beta), local.dim)) if innovations is None else innovations[:, None]
    velocity = autoregression(noise / np.sqrt(float(local.mass) * beta)[:, None], phi)
    if isinstance(local, Maxwell):
        return np.linalg.norm(velocity, axis=1)
    return np.asarray(local.loc) + velocity.reshape(len(beta), *local.event_shape)


def _check(law: Any, length: Any, seed: Any, dynamics: Any) -> None:
    if not isinstance(law, Superstatistics) or law.batch_shape:
        raise InputError(
            "simulate needs one law with a β, such as ss.Superstatistics(ss.local.Gaussian(), "
            f"ss.mixing.ChiSquare(n=6, beta0=1)), not {law!r}."
        )
    require_count("length", length, most=MOST_NUMBERS // getattr(law.local, "dim", 1))
    require_seed(seed)
    if not (isinstance(dynamics, str) and dynamics in ("renewal", *DYNAMICS)):
        raise InputError(f"dynamics must be one of {list(DYNAMICS)}, not {dynamics!r}.")
    kinds = {bool(levels_of(member)) for member in members(law.mixing)}
    if dynamics in WANDERING and isinstance(law.mixing, MIXTURES) and len(kinds) > 1:
        raise InputError('A β with both levels and a density cannot wander: use "jumps".')


def _time_scales(T: Any, shares: Any, dynamics: str) -> tuple[np.ndarray, np.ndarray]:
    """Each as a column, with shares that add up to 1."""
    if dynamics != "scales":
        if isinstance(T, bool) or not isinstance(T, Real) or not float(T) >= 1:
            raise InputError(f"T counts samples, and must be a number of 1 or more, not {T!r}.")
        if shares is not None:
            raise InputError('shares are for dynamics="scales".')
        return np.full((1, 1), float(T)), np.ones((1, 1))
    scales = as_column(np.atleast_1d(T), "T")
    weights = np.ones(len(scales)) if shares is None else as_column(shares, "shares")
    if not (len(weights) == len(scales) > 0 and scales.min() >= 1 and weights.min() > 0):
        raise InputError(
            f"T must list time scales of 1 or more, and shares as many numbers above 0. They are "
            f"{T!r} and {shares!r}."
        )
    return scales[:, None], weights[:, None] / weights.sum()


def _phi_of(local: LocalLaw, tau: Any, phi: Any) -> float:
    if isinstance(tau, bool) or not isinstance(tau, Real) or not 0 <= float(tau) < math.inf:
        raise InputError(f"tau counts samples, and must be a finite number >= 0, not {tau!r}.")
    if phi is None:
        phi = math.exp(-1 / float(tau)) if tau else 0.0
    elif tau:
        raise InputError("Give tau or phi, not both: phi is exp(−1/tau).")
    else:
        require_between("phi", phi, -1, 1)
    if phi and not isinstance(local, Gaussian | Maxwell | Exponential | Gamma):
        raise InputError(
            f"A memory is for the Gaussian, Maxwell, exponential and gamma local laws, not "
            f"{local!r}. Leave tau and phi out."
        )
    return float(phi)
