"""Forecasts one step ahead along known values, and how well they did."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from superstat.compiling import float64_on_cpu
from superstat.intervals import INTERVAL_COLUMNS
from superstat.markov.renewal import CAPACITY
from superstat.posterior.dependence import Variation
from superstat.series.emissions import Observations
from superstat.series.outlook import Outlook
from superstat.series.tail_widths import TailWidths

if TYPE_CHECKING:
    import pandas as pd

_LEVELS = (0.01, 0.05)
_BATCHES = 20


class _Steps(NamedTuple):
    counts: np.ndarray
    weights: np.ndarray


def _under_model(
    outlook: Outlook, observations: Observations, is_new: bool, seed: int
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The columns of `ahead`, and the chances below the two ends of each value's interval."""
    logs, shares, ends = [], [], []
    with float64_on_cpu():
        for piece, part in enumerate(outlook.follow(observations, is_new)):
            steps, draws = part.log_probabilities.shape
            logs.append(special.logsumexp(part.log_probabilities, axis=1, b=1 / draws))
            rows = slice(piece * CAPACITY, piece * CAPACITY + steps)
            local = outlook.local.take(np.s_[:draws, None])
            beta = np.exp(part.log_beta)
            below = (observations.below(rows, end, beta, local) for end in (0, 1))
            shares.append([np.sum(part.weights * each, axis=2).mean(axis=1) for each in below])
            ends.append(part.before.mean(axis=1))
    log_density = np.full(len(observations.values), np.nan)
    log_density[observations.seen] = np.hstack(logs)[observations.seen] - observations.log_widths()
    # A value that stands for an interval takes a place in it by lot, which makes the pit uniform.
    low, high = np.hstack(shares)
    low[observations.values <= observations.floor] = 0.0
    high[observations.values >= observations.ceiling] = 1.0
    pit = low + (high - low) * np.random.default_rng(seed).random(len(low))
    band = dict(zip(INTERVAL_COLUMNS, np.exp(np.vstack(ends)).T, strict=True))
    return {"log_density": log_density, "pit": pit} | band, np.array([low, high])


def ahead(
    outlook: Outlook, observations: Observations, widths: TailWidths | None, seed: int
) -> dict[str, np.ndarray]:
    """Columns with a row for each step: each value, and β, given only what came before."""
    columns, ends = _under_model(outlook, observations, False, seed)
    if widths is not None:
        before, _ = widths.along(columns["pit"])
        columns["log_density"] += before.log_gain(*ends)
        columns["pit"] = before.below(columns["pit"])
    return columns


def tail_widths_after(outlook: Outlook, recent: Observations, seed: int) -> TailWidths:
    return TailWidths.none().along(_under_model(outlook, recent, True, seed)[0]["pit"])[1]


def filtered_beta(outlook: Outlook, observations: Observations) -> np.ndarray:
    """(step, median or end), given the values up to each step."""
    with float64_on_cpu():
        parts = outlook.follow(observations, is_new=True)
        return np.exp(np.vstack([part.after.mean(axis=1) for part in parts]))


def scorecard(forecasts: "pd.DataFrame") -> "pd.DataFrame":
    """The mean log density with its 95% interval, and the misses with their 95% binomial bands."""
    import pandas as pd
    from scipy import stats

    logs, pit = forecasts[["log_density", "pit"]].dropna().to_numpy().T
    count = len(logs)
    batches = np.arange(count) * _BATCHES // count == np.arange(_BATCHES)[:, None]
    inflation = Variation.of(
        logs[None], _Steps(np.ones(count), batches.astype(float)), True
    ).inflations()[0]
    error = special.ndtri(0.975) * logs.std() * np.sqrt(inflation / count)
    rows = {"log score": [logs.mean(), np.nan, logs.mean() - error, logs.mean() + error]}
    for side, beyond in [("below", pit), ("above", 1 - pit)]:
        for level in _LEVELS:
            band = stats.binom.interval(0.95, count, level)
            rows[f"{side} {level:.0%}"] = [np.sum(beyond < level), level * count, *band]
    columns = ["observed", "expected", "lower", "upper"]
    return pd.DataFrame(rows.values(), pd.Index(rows, name="measure"), columns)
