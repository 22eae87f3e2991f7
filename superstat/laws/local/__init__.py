"""Local laws p(u|β), each normalised for every β."""

from superstat.laws.local.base import LocalLaw
from superstat.laws.local.boltzmann import Boltzmann
from superstat.laws.local.normal import Gaussian, LogNormal
from superstat.laws.local.poisson import Poisson
from superstat.laws.local.rates import Exponential, Gamma, Maxwell, Pareto, Weibull
from superstat.laws.local.uniform import Uniform

__all__ = [
    "Boltzmann",
    "Exponential",
    "Gamma",
    "Gaussian",
    "LocalLaw",
    "LogNormal",
    "Maxwell",
    "Pareto",
    "Poisson",
    "Uniform",
    "Weibull",
]

# The laws that a user can ask for by a word.
NAMED: dict[str, type[LocalLaw]] = {
    law.name.lower(): law for law in (Exponential, Gaussian, Maxwell, Poisson)
}
