"""The families that are fitted, and their default priors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln
from numpyro import distributions as dist

from superstat.errors import InputError
from superstat.laws import mixing
from superstat.laws.local import Gaussian, LocalLaw
from superstat.laws.marginal import Superstatistics
from superstat.posterior.priors import Priors

# Each default prior gives the relative width of β's law a half-normal law with this scale.
_WIDTH = 2.0
_LOG_SCALE_WIDTH = 5.0
_LOC_WIDTH = 10.0


class Scales(NamedTuple):
    """Rough sizes of the data. Default priors are centred on them, and so have no units."""

    log_beta: Any  # Of the β that suits the middle of the data.
    centre: Any  # The median of signed values, and else the start of the local law's support.
    spread: Any  # The median distance from it.


class Peak(NamedTuple):
    place: Any  # The start of the support, or a signed law's centre.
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
    """A family of mixing laws for `ss.fit`.

    Attributes:
        name: Its name in the results.
        mixing: A function from the parameters, as keywords, to f(β), a NumPyro distribution.
        priors: A NumPyro distribution of one number for each parameter. To be free of units, give
            a function that makes this dict from the data's `Scales`.
    """

    name: str
    mixing: Callable[..., dist.Distribution]
    priors: Priors | Callable[[Scales], Priors]
    # The rest serves the families below.
    start: Callable[[Scales], dict[str, Any]] | None = field(default=None, kw_only=True, repr=False)
    derived: Callable[..., dict[str, Any]] | None = field(default=None, kw_only=True, repr=False)
    width: Width | None = field(default=None, kw_only=True, repr=False)
    has_cusp: bool = field(default=False, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name and callable(self.mixing)):
            raise InputError(
                "A Family needs a name, a function from its parameters to a mixing law, and "
                f"priors. It got the name {self.name!r} and the function {self.mixing!r}."
            )
        if not callable(self.priors):
            check_priors(self.priors, self.name)

    @property
    def has_mixing(self) -> bool:
        return self.name not in REFERENCE_MODELS

    def __reduce_ex__(self, protocol: Any) -> Any:
        """The library's own are pickled by name, as their functions have none."""
        return (_own_family, (self.name,)) if is_built_in(self) else super().__reduce_ex__(protocol)

    def priors_for(self, scales: Scales) -> dict[str, dist.Distribution]:
        priors = self.priors(scales) if callable(self.priors) else self.priors
        check_priors(priors, self.name)
        return dict(priors)

    def log_density(self, local: LocalLaw, u: Array, peak: Peak, **parameters: Any) -> Array:
        """For u inside the support."""
        return Superstatistics(local, self.mixing(**parameters)).smooth_log_prob(u)


def check_priors(priors: Any, family: str) -> None:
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
    return dist.Normal(scales.centre, _LOC_WIDTH * scales.spread)


def _chi2_priors(scales: Scales) -> Priors:
    # √(2/n) is half-normal.
    n = dist.InverseGamma(0.5, _WIDTH**-2)
    return {"n": n, "beta0": dist.LogNormal(scales.log_beta, _LOG_SCALE_WIDTH)}


def _chi2_start(scales: Scales) -> dict[str, Any]:
    return {"n": 6.0, "beta0": jnp.exp(scales.log_beta)}


def _chi2_derived(power: float | None, n: np.ndarray, beta0: np.ndarray) -> dict[str, Any]:
    exact = (
        {} if power is None else {"q": 1 + 2 / (n + 2 * power), "b": beta0 * (1 + 2 * power / n)}
    )
    return exact | {"q_mixing": 1 + 2 / n}


def _inverse_chi2_derived(power: float | None, n: np.ndarray, beta0: np.ndarray) -> dict[str, Any]:
    return {"q_mixing": np.divide(n, n - 2, out=np.full_like(n, np.inf), where=n > 2)}


def _lognormal_derived(power: float | None, mu: np.ndarray, s: np.ndarray) -> dict[str, Any]:
    with np.errstate(over="ignore"):
        return {"q_mixing": np.exp(s**2)}


@dataclass(frozen=True)
class _Stretched(Family):
    """Survival exp(−(u/s)^k) for positive values; density ∝ exp(−|u/s|^k) for signed ones."""

    def log_density(self, local: LocalLaw, u: Array, peak: Peak, **parameters: Any) -> Array:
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


CHI2 = Family(
    "chi2",
    mixing.ChiSquare,
    _chi2_priors,
    start=_chi2_start,
    derived=_chi2_derived,
    width=Width("n", 2.0, -1.0),
)
INVERSE_CHI2 = replace(
    CHI2, name="inverse_chi2", mixing=mixing.InverseChiSquare, derived=_inverse_chi2_derived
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
)
UNMIXED = Family(
    "unmixed",
    lambda beta0: dist.Delta(beta0),
    lambda scales: {"beta0": dist.LogNormal(scales.log_beta, _LOG_SCALE_WIDTH)},
    start=lambda scales: {"beta0": jnp.exp(scales.log_beta)},
    derived=lambda power, beta0: {"q_mixing": np.ones_like(beta0)},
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
    has_cusp=True,
)
MIXTURES = {family.name: family for family in (CHI2, INVERSE_CHI2, LOGNORMAL)}
REFERENCE_MODELS = {family.name: family for family in (UNMIXED, STRETCHED)}


def is_built_in(family: Family) -> bool:
    return (MIXTURES | REFERENCE_MODELS).get(family.name) is family


def _own_family(name: str) -> Family:
    return (MIXTURES | REFERENCE_MODELS)[name]


def choose_families(wanted: Any, offered: Mapping[str, Family]) -> list[Family]:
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
