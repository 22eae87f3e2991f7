"""Families fitted to one record: their draws, and their predictive scores."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from superstat.data.compressed import CompressedData
from superstat.fitting.draws import FamilyPosterior, evenly, sample_posterior
from superstat.fitting.likelihood import on_all_nodes
from superstat.fitting.mode import Mode
from superstat.fitting.model import FamilyModel
from superstat.posterior.dependence import Variation

_SCORED_DRAWS = 256
_STEP = 1e-3  # Of the differences that give gradients.


class Gap(NamedTuple):
    """How far one family's score lies below another's."""

    size: float
    error: float
    inflation: float

    @classmethod
    def of(
        cls, size: float, terms: np.ndarray, record: CompressedData, is_dependent: bool
    ) -> "Gap":
        """`terms` holds the difference in log likelihood at each of the record's nodes."""
        variation = Variation.of(terms[None], record, is_dependent)
        inflation = float(variation.inflations()[0])
        return cls(size, float(np.sqrt(variation.independent[0, 0] * inflation)), inflation)


@dataclass(frozen=True)
class Fitted:
    mode: Mode
    terms: np.ndarray  # At the mode, (1 + parameter, node): the log likelihood and its gradient.
    posterior: FamilyPosterior
    score: float

    @property
    def model(self) -> FamilyModel:
        return self.mode.likelihood.model


def terms_at(mode: Mode, record: CompressedData) -> np.ndarray:
    likelihood = on_all_nodes(mode.likelihood.model, mode.position, record)
    # A longer step in `loc` rounds off the cusp that a density may have at each value.
    is_loc = np.equal(likelihood.model.names, "loc") & likelihood.model.free_loc
    lengths = np.where(is_loc, max(0.5 * record.count**-0.5, _STEP), _STEP)
    steps = np.vstack([np.zeros(len(lengths)), np.diag(lengths), -np.diag(lengths)])
    here, ahead, behind = np.split(likelihood.by_node(mode.position + steps), [1, 1 + len(lengths)])
    return np.vstack([here, (ahead - behind) / (2 * lengths[:, None])])


def fit_families(
    modes: Mapping[str, Mode], record: CompressedData, is_dependent: bool, seed: int
) -> Iterator[tuple[str, Fitted]]:
    terms = {name: terms_at(mode, record) for name, mode in modes.items()}
    top = max(modes, key=lambda name: modes[name].log_likelihood)
    for name, mode in modes.items():
        size = modes[top].log_likelihood - mode.log_likelihood
        gap = Gap.of(size, terms[top][0] - terms[name][0], record, is_dependent)
        scores = Variation.of(terms[name][1:], record, is_dependent)
        posterior = sample_posterior(mode, record, scores, seed, size > 3 * gap.error + 50)
        yield name, Fitted(mode, terms[name], posterior, _predictive_score(posterior))


def _predictive_score(posterior: FamilyPosterior) -> float:
    """Watanabe's estimate of the log probability of new data like these (WAIC)."""
    likelihood = posterior.likelihood
    logs = likelihood.by_node(evenly(posterior.plain_positions, _SCORED_DRAWS))
    centred = np.clip(logs - logs.mean(axis=0), -1e100, 1e100)
    correction = _log_mean_exp(centred) - centred.var(axis=0, ddof=1)
    # The mean is known from all the draws, so only this small correction rests on a few.
    score = posterior.draws.stats["log_likelihood"].mean() + correction @ likelihood.node_counts
    return float(score - posterior.widening.overfit_penalty)


def _log_mean_exp(logs: np.ndarray) -> np.ndarray:
    tops = logs.max(axis=0)
    return tops + np.log(np.mean(np.exp(logs - tops), axis=0))
