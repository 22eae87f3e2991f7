"""Bayesian type-B superstatistics on JAX and NumPyro.

Names load on first use, so that the command line starts without JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from superstat import markov
    from superstat.demo import example_delays
    from superstat.errors import ConvergenceWarning, InputError, ModelError
    from superstat.fitting.families import Family
    from superstat.fitting.fit import fit, fit_binned
    from superstat.fitting.free_form import fit_mixing
    from superstat.fitting.free_result import MixingFit
    from superstat.fitting.groups import Groups
    from superstat.fitting.many import fit_groups
    from superstat.fitting.result import Fit
    from superstat.fitting.summary import Summary, summarise
    from superstat.laws import local, mixing
    from superstat.laws.conversions import Conventions, convert
    from superstat.laws.joint import joint
    from superstat.laws.marginal import Superstatistics
    from superstat.laws.q_exponential import QExponential
    from superstat.laws.q_functions import exp_q, log_q
    from superstat.laws.q_gaussian import QGaussian
    from superstat.laws.type_a import effective_boltzmann_factor
    from superstat.report.store import load, save
    from superstat.report.tables import export
    from superstat.sampling.compare import compare_samplers
    from superstat.sampling.comparison import Comparison
    from superstat.sampling.draws import Draws
    from superstat.sampling.hmc import HMC
    from superstat.sampling.kernel import HMCKernel
    from superstat.sampling.metropolis import Metropolis
    from superstat.sampling.nuts import NUTS
    from superstat.sampling.sample import sample
    from superstat.series.fit import fit_series
    from superstat.series.kurtosis import LocalKurtosis, local_kurtosis
    from superstat.series.result import Series
    from superstat.series.simulation import simulate

__version__ = "0.1.0"
__all__ = [
    "HMC",
    "NUTS",
    "Comparison",
    "Conventions",
    "ConvergenceWarning",
    "Draws",
    "Family",
    "Fit",
    "Groups",
    "HMCKernel",
    "InputError",
    "LocalKurtosis",
    "Metropolis",
    "MixingFit",
    "ModelError",
    "QExponential",
    "QGaussian",
    "Series",
    "Summary",
    "Superstatistics",
    "compare_samplers",
    "convert",
    "effective_boltzmann_factor",
    "example_delays",
    "exp_q",
    "export",
    "fit",
    "fit_binned",
    "fit_groups",
    "fit_mixing",
    "fit_series",
    "joint",
    "load",
    "local",
    "local_kurtosis",
    "log_q",
    "markov",
    "mixing",
    "sample",
    "save",
    "simulate",
    "summarise",
]

_MODULES = {
    "HMC": "sampling.hmc",
    "NUTS": "sampling.nuts",
    "Comparison": "sampling.comparison",
    "Conventions": "laws.conversions",
    "ConvergenceWarning": "errors",
    "Draws": "sampling.draws",
    "Family": "fitting.families",
    "Fit": "fitting.result",
    "Groups": "fitting.groups",
    "HMCKernel": "sampling.kernel",
    "InputError": "errors",
    "LocalKurtosis": "series.kurtosis",
    "Metropolis": "sampling.metropolis",
    "MixingFit": "fitting.free_result",
    "ModelError": "errors",
    "QExponential": "laws.q_exponential",
    "QGaussian": "laws.q_gaussian",
    "Summary": "fitting.summary",
    "Series": "series.result",
    "Superstatistics": "laws.marginal",
    "compare_samplers": "sampling.compare",
    "convert": "laws.conversions",
    "effective_boltzmann_factor": "laws.type_a",
    "example_delays": "demo",
    "exp_q": "laws.q_functions",
    "export": "report.tables",
    "fit": "fitting.fit",
    "fit_binned": "fitting.fit",
    "fit_groups": "fitting.many",
    "fit_mixing": "fitting.free_form",
    "fit_series": "series.fit",
    "joint": "laws.joint",
    "load": "report.store",
    "local": "laws",
    "local_kurtosis": "series.kurtosis",
    "log_q": "laws.q_functions",
    "mixing": "laws",
    "sample": "sampling.sample",
    "save": "report.store",
    "summarise": "fitting.summary",
    "simulate": "series.simulation",
}


def __getattr__(name: str) -> Any:
    if name == "markov":
        return import_module("superstat.markov")
    if name not in _MODULES:
        raise AttributeError(f"module 'superstat' has no attribute {name!r}")
    return getattr(import_module(f"superstat.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
