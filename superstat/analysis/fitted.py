"""One family fitted to one record: its draws, widened for dependence, and its predictive score."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from superstat.analysis.dependence import Variation, Widening
from superstat.analysis.likelihood import on_all_nodes
from superstat.analysis.mode import Mode
from superstat.analysis.model import Model
from superstat.analysis.posterior import Posterior, evenly, sample_posterior
from superstat.data.record import Record
from superstat.sampling.draws import Draws

_SCORED_DRAWS = 256


@dataclass(frozen=True)
class Fitted:
    model: Model
    positions: np.ndarray  # (chain, draw, parameter)
    draws: Draws
    mode: Mode
    terms: np.ndarray  # At the mode, (1 + parameter, node): the log likelihood and its gradient.
    score: float
    inflation: float
    error: float  # Of the log likelihood.


def terms_at(mode: Mode, record: Record) -> np.ndarray:
    likelihood = on_all_nodes(mode.likelihood.model, mode.position, record)
    return likelihood.by_node(mode.position[None])[0]


def fit_family(mode: Mode, record: Record, is_dependent: bool, seed: int) -> Fitted:
    posterior, terms = sample_posterior(mode, record, seed), terms_at(mode, record)
    scores = Variation.of(terms[1:], record.weights, is_dependent)
    widening = Widening.of(scores, posterior.factor)
    positions = posterior.stretched(widening.stretch) if is_dependent else posterior.positions
    return Fitted(
        model=mode.likelihood.model,
        positions=positions,
        draws=posterior.draws(positions),
        mode=mode,
        terms=terms,
        score=_predictive_score(posterior) - widening.optimism,
        inflation=widening.inflation,
        error=posterior.error,
    )


def _predictive_score(posterior: Posterior) -> float:
    """Watanabe's estimate of the log probability of new data like these (WAIC)."""
    likelihood = posterior.likelihood
    logs = likelihood.by_node(evenly(posterior.positions, _SCORED_DRAWS))[:, 0]
    centred = np.clip(logs - logs.mean(axis=0), -1e100, 1e100)
    correction = logsumexp(centred, axis=0) - np.log(len(logs)) - centred.var(axis=0, ddof=1)
    # The mean is known from all the draws, so only this small correction rests on a few.
    return float(posterior.log_likelihoods.mean() + correction @ likelihood.node_counts)
