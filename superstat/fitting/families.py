"""The families that are fitted, and their default priors."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import digamma, gammaln
from jax.typing import ArrayLike
from numpyro import distributions as dist

from superstat.errors import InputError
from superstat.laws import mixing
from superstat.laws.local import Gaussian, LocalLaw
from superstat.laws.marginal import Superstatistics
from superstat.posterior.priors import Priors

# Each default prior gives the relative width of β's law a half-normal law with this scale.
_WIDTH = 2.0
_LOG_SCALE_WIDTH = 5.0
LOC_WIDTH = 10.0

Number = float | Array  # An array while JAX traces.
Coordinates = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, float]]
PriorsArgument = Mapping[str, dist.Distribution | Priors] | None


class Scales(NamedTuple):
    """Rough sizes of the data. Default priors are centred on them, and so have no units."""

    log_beta: Number  # Of the β that suits the middle of the data.
    centre: Number  # The median of signed values, and else the start of the local law's support.
    spread: Number  # The median distance from it.


class Peak(NamedTuple):
    place: ArrayLike  # The start of the support, or a signed law's centre.
    blur: Any  # About as well as the data can fix a centre.


class Width(NamedTuple):
    """Near 0, the variance of log β is factor·parameter^power."""

    parameter: str
    factor: float
    power: float

    def variance(self, value: float) -> float:
        return self.factor * value**self.power


@dataclass(frozen=True)
class Family:
    """A family of mixing laws for `ss.fit` and `ss.fit_series`.

    Attributes:
        name: Its name in the results.
        mixing: A function from the parameters, as keywords, to f(β), a NumPyro distribution.
        priors: A NumPyro distribution of one number for each parameter. To be free of units, give
            a function that makes this dict from the data's `Scales`.
        start: From the `Scales` to parameters at which to start the search for the mode.
        derived: From the local law's `power` and the parameters to what follows from them, such as
            `q_mixing`. Without it, `q_mixing` is found from the mixing law.
        width: Which parameter sets the width of f(β), for the test of light tails.
        coordinates: From the logarithms of the relative width and of the scale of f(β), to the
            first two parameters, unconstrained, and the log Jacobian. `fit_series` then samples
            those two, whose posterior is closer to normal. By default it samples the parameters.
        is_mixture: False for a reference model, in which β does not vary.
        has_cusp: Whether the density can have a cusp or a pole at its peak.
    """

    name: str
    mixing: Callable[..., dist.Distribution]
    priors: Priors | Callable[[Scales], Priors]
    start: Callable[[Scales], Mapping[str, Number]] | None = field(
        default=None, kw_only=True, repr=False
    )
    derived: Callable[..., dict[str, np.ndarray]] | None = field(
        default=None, kw_only=True, repr=False
    )
    width: Width | None = field(default=None, kw_only=True, repr=False)
    coordinates: Coordinates | None = field(default=None, kw_only=True, repr=False)
    is_mixture: bool = field(default=True, kw_only=True, repr=False)
    has_cusp: bool = field(default=False, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name and callable(self.mixing)):
            raise InputError(
                "A Family needs a name, a function from its parameters to a mixing law, and "
                f"priors. It got the name {self.name!r} and the function {self.mixing!r}."
            )
        if not callable(self.priors):
            check_priors(self.priors, self.name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """The library's own are pickled by name, as their functions have none."""
        return (_own_family, (self.name,)) if is_built_in(self) else super().__reduce_ex__(protocol)

    def priors_for(self, scales: Scales) -> dict[str, dist.Distribution]:
        priors = self.priors(scales) if callable(self.priors) else self.priors
        check_priors(priors, self.name)
        return dict(priors)

    def log_density(self, local: LocalLaw, u: Array, peak: Peak, **parameters: ArrayLike) -> Array:
        """For u inside the support."""
        return Superstatistics(local, self.mixing(**parameters)).smooth_log_prob(u)

    def ridge(self, local: LocalLaw, second: Array) -> Number:
        """The first parameter along the posterior's ridge, from the second; both unconstrained."""
        return 0.0


FamiliesArgument = str | Family | Sequence[str | Family] | None


def check_priors(priors: object, family: str) -> None:
    if not (isinstance(priors, Mapping) and priors):
        raise InputError(
            f"The priors of {family!r} must be a dict from its parameters to NumPyro "
            f"distributions, not {priors!r}."
        )
    for name, prior in priors.items():
        if not isinstance(prior, dist.Distribution) or prior.shape() or prior.is_discrete:
            raise InputError(
                f"The prior of {name!r} in {family!r} must be a continuous NumPyro distribution "
                f"of one number, such as dist.LogNormal(0, 1), not {prior!r}."
            )


def loc_prior(scales: Scales) -> dist.Distribution:
    return dist.Normal(scales.centre, LOC_WIDTH * scales.spread)


def _chi2_priors(scales: Scales) -> Priors:
    # √(2/n) is half-normal.
    n = dist.InverseGamma(0.5, _WIDTH**-2)
    return {"n": n, "beta0": dist.LogNormal(scales.log_beta, _LOG_SCALE_WIDTH)}


def _chi2_start(scales: Scales) -> dict[str, Number]:
    return {"n": 6.0, "beta0": jnp.exp(scales.log_beta)}


def _chi2_derived(power: float | None, n: np.ndarray, beta0: np.ndarray) -> dict[str, np.ndarray]:
    exact = (
        {} if power is None else {"q": 1 + 2 / (n + 2 * power), "b": beta0 * (1 + 2 * power / n)}
    )
    return exact | {"q_mixing": 1 + 2 / n}


def _chi2_coordinates(log_width: np.ndarray, log_scale: np.ndarray) -> tuple:
    return math.log(2) - 2 * log_width, log_scale, math.log(2)


def _inverse_chi2_coordinates(log_width: np.ndarray, log_scale: np.ndarray) -> tuple:
    # The data fix the mean of 1/β, and for small n say little of the mean of β.
    return _chi2_coordinates(log_width, log_scale + np.logaddexp(0, 2 * log_width))


def _inverse_chi2_derived(
    power: float | None, n: np.ndarray, beta0: np.ndarray
) -> dict[str, np.ndarray]:
    return {"q_mixing": np.divide(n, n - 2, out=np.full_like(n, np.inf), where=n > 2)}


def _lognormal_derived(power: float | None, mu: np.ndarray, s: np.ndarray) -> dict[str, np.ndarray]:
    with np.errstate(over="ignore"):
        return {"q_mixing": np.exp(s**2)}


@dataclass(frozen=True)
class _Stretched(Family):
    """Survival exp(−(u/s)^k) for positive values; density ∝ exp(−|u/s|^k) for signed ones."""

    def log_density(self, local: LocalLaw, u: Array, peak: Peak, **parameters: ArrayLike) -> Array:
        s, k = parameters["s"], parameters["k"]
        # Each value is a cusp in the likelihood of `loc`. The density keeps it, but the gradient
        # is that of a rounded cusp: HMC is exact under any force, and a spiky one would stall it.
        distance = abs(u - peak.place)
        rounding = (distance / jnp.hypot(distance, peak.blur)) ** jnp.maximum(2 - k, 0)
        fixed = lax.stop_gradient(distance)
        distance = fixed + (distance - fixed) * lax.stop_gradient(rounding)
        # The limits keep the gradient finite at the origin, and far out where the density is 0.
        log_ratio = jnp.log(jnp.maximum(distance / s, 1e-140))
        decay = jnp.exp(jnp.minimum(k * log_ratio, 300.0))
        if isinstance(local, Gaussian):
            return -decay - jnp.log(2 * s) - gammaln(1 + 1 / k)
        return jnp.log(k / s) + (k - 1) * log_ratio - decay

    def ridge(self, local: LocalLaw, second: Array) -> Number:
        """The data fix the mean of log |u|."""
        k = jnp.exp(second)
        return -digamma(1 / k if isinstance(local, Gaussian) else 1.0) / k - np.euler_gamma


CHI2 = Family(
    "chi2",
    mixing.ChiSquare,
    _chi2_priors,
    start=_chi2_start,
    derived=_chi2_derived,
    width=Width("n", 2.0, -1.0),
    coordinates=_chi2_coordinates,
)
INVERSE_CHI2 = replace(
    CHI2,
    name="inverse_chi2",
    mixing=mixing.InverseChiSquare,
    derived=_inverse_chi2_derived,
    coordinates=_inverse_chi2_coordinates,
)
LOGNORMAL = Family(
    "lognormal",
    mixing.LogNormal,
    lambda scales: {
        "mu": dist.Normal(scales.log_beta, _LOG_SCALE_WIDTH),
        "s": dist.HalfNormal(_WIDTH),
    },
    start=lambda scales: {"mu": scales.log_beta, "s": 0.6},
    derived=_lognormal_derived,
    width=Width("s", 1.0, 2.0),
    coordinates=lambda log_width, log_scale: (log_scale, log_width, 0.0),
)
UNMIXED = Family(
    "unmixed",
    lambda beta0: dist.Delta(beta0),
    lambda scales: {"beta0": dist.LogNormal(scales.log_beta, _LOG_SCALE_WIDTH)},
    start=lambda scales: {"beta0": jnp.exp(scales.log_beta)},
    derived=lambda power, beta0: {"q_mixing": np.ones_like(beta0)},
    is_mixture=False,
)
STRETCHED = _Stretched(
    "stretched",
    dist.Delta,
    lambda scales: {
        "s": dist.LogNormal(jnp.log(scales.spread), _LOG_SCALE_WIDTH),
        "k": dist.LogNormal(0.0, 1.0),
    },
    start=lambda scales: {"s": 1.4 * scales.spread, "k": 1.0},
    derived=lambda power, s, k: {},
    is_mixture=False,
    has_cusp=True,
)
MIXTURES = {family.name: family for family in (CHI2, INVERSE_CHI2, LOGNORMAL)}
REFERENCE_MODELS = {family.name: family for family in (UNMIXED, STRETCHED)}


def is_built_in(family: Family) -> bool:
    return (MIXTURES | REFERENCE_MODELS).get(family.name) is family


def _own_family(name: str) -> Family:
    return (MIXTURES | REFERENCE_MODELS)[name]


def choose_families(wanted: FamiliesArgument, offered: Mapping[str, Family]) -> list[Family]:
    """`wanted` is None for all that are offered, or names and `Family` records."""
    if wanted is None:
        return list(offered.values())
    entries = [wanted] if isinstance(wanted, str | Family) else wanted
    if not isinstance(entries, Sequence) or not entries:
        raise InputError(f"families must be a list of some of {list(offered)}, not {wanted!r}.")
    chosen: dict[str, Family] = {}
    for entry in entries:
        if not (isinstance(entry, Family) or (isinstance(entry, str) and entry in offered)):
            raise InputError(
                f"There is no family {entry!r} for this local law. Choose from {list(offered)}, "
                "or give an ss.Family of your own."
            )
        family = entry if isinstance(entry, Family) else offered[entry]
        taken = family.name in MIXTURES | REFERENCE_MODELS and isinstance(entry, Family)
        if taken or chosen.setdefault(family.name, family) is not family:
            raise InputError(f"The name {family.name!r} is taken. Give your family another.")
    return list(chosen.values())


def priors_by_family(
    priors: PriorsArgument, parameters: Mapping[str, list[str]]
) -> dict[str, dict[str, dist.Distribution]]:
    """`priors` is by family and then by parameter, or by parameter for all that have it."""
    chosen: dict[str, dict[str, dist.Distribution]] = {name: {} for name in parameters}
    if priors is None:
        return chosen
    if not isinstance(priors, Mapping):
        raise InputError(
            f'priors must be a dict such as {{"chi2": {{"n": dist.LogNormal(2, 1)}}}}: {priors!r}.'
        )
    for key, entry in sorted(priors.items(), key=lambda item: isinstance(item[1], Mapping)):
        is_shared = not isinstance(entry, Mapping)
        own = entry if isinstance(entry, Mapping) else {key: entry}
        takers = [k for k, names in parameters.items() if (key in names if is_shared else k == key)]
        check_priors(own, key)
        if not takers or not all(set(own) <= set(parameters[name]) for name in takers):
            raise InputError(
                f"priors[{key!r}] names a family or a parameter that is not fitted. The families "
                f"and the parameters that take priors are {parameters}."
            )
        if key == "s" and {LOGNORMAL.name, STRETCHED.name} <= set(takers):
            raise InputError(
                's means one thing in "lognormal" and another in "stretched". Name the family, as '
                'in priors={"lognormal": {"s": ...}}.'
            )
        for name in takers:
            chosen[name] |= own
    return chosen
