"""Whether the headline of a fit rests on one value, or on a few wild ones."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypedDict

import numpy as np

from superstat.data.compressed import CompressedData
from superstat.fitting.fitted import Fitted, fit_families
from superstat.fitting.mode import find_mode
from superstat.intervals import median_interval
from superstat.sampling.draws import Draws

_MOST_WILD, _WILD_SHARE = 10, 0.01
_APART = 3.0
# In standard deviations, to first order. The headline must move by 2 to leave its interval, but
# near q = 1 it moves over twice as far as this estimate says.
_WORTH_A_REFIT = 0.75


class Interval(TypedDict):
    median: float
    lower: float
    upper: float


class Influence(TypedDict):
    """Without these `values`, the family's `parameter` would lie outside its interval."""

    values: list[float]
    family: str
    parameter: str
    with_values: Interval
    without_values: Interval


def headline(draws: Mapping[str, Draws]) -> tuple[str, str] | None:
    """The family and the parameter that are quoted: q, or what stands in its place."""
    if "q" in draws.get("chi2", ()):
        return "chi2", "q"
    mixtures = [name for name, own in draws.items() if "q_mixing" in own and name != "unmixed"]
    finite = [name for name in mixtures if np.isfinite(np.median(draws[name]["q_mixing"]))]
    return ((finite or mixtures)[0], "q_mixing") if mixtures else None


def compared(
    values: np.ndarray, family: str, parameter: str, whole: Draws, rest: Draws
) -> Influence | None:
    """`whole` and `rest` are the family's draws with and without the values."""
    before, after = (_interval(draws[parameter]) for draws in (whole, rest))
    if before["lower"] <= after["median"] <= before["upper"]:
        return None
    return Influence(
        values=[float(f"{value:.10g}") for value in values],
        family=family,
        parameter=parameter,
        with_values=before,
        without_values=after,
    )


def _interval(draws: np.ndarray) -> Interval:
    median, lower, upper = median_interval(draws).tolist()
    return Interval(median=median, lower=lower, upper=upper)


def wild(sizes: np.ndarray, count: int, apart: float = _APART) -> np.ndarray:
    """The places of the few sizes that are `apart` times all the others, largest first.

    They are taken together, as each would hide the influence of the next.
    """
    most = min(int(np.clip(_WILD_SHARE * count, 2, _MOST_WILD)), len(sizes) - 1)
    places = np.argpartition(-sizes, most)[: most + 1]
    places = places[np.argsort(-sizes[places])]
    ends = np.flatnonzero(
        (sizes[places[:-1]] > apart * sizes[places[1:]]) & (sizes[places[1:]] > 0)
    )
    return places[: ends.max(initial=-1) + 1]


def influence_on_fit(
    fits: Mapping[str, Fitted], record: CompressedData, is_dependent: bool, seed: int
) -> Influence | None:
    """Each value's gradient at the mode shows about how far it pulls. A refit then settles it."""
    quoted = headline({name: one.posterior.draws for name, one in fits.items()})
    if quoted is None or record.is_histogram:
        return None
    (family, parameter), nodes, counts = quoted, record.nodes, record.counts
    fitted = fits[family]
    pulls = np.linalg.norm(fitted.mode.factor.T @ np.clip(fitted.terms[1:], -1e100, 1e100), axis=0)
    taken = np.zeros(len(nodes))
    far = wild(abs(nodes - record.centre), record.count)
    if pulls.argmax() in far and counts[far].sum() < min(_MOST_WILD + 0.5, record.count / 10):
        taken[far] = counts[far]
    else:
        taken[pulls.argmax()] = min(counts[pulls.argmax()], 1)
    if not taken @ pulls > _WORTH_A_REFIT:
        return None
    rest = _without(record, taken)
    [(_, refitted)] = fit_families(
        {family: find_mode(fitted.model, rest)}, rest, is_dependent, seed
    )
    places = np.flatnonzero(taken)[np.argsort(-pulls[taken > 0])]
    values = np.repeat(nodes[places], np.maximum(np.rint(taken[places]), 1).astype(int))
    return compared(values, family, parameter, fitted.posterior.draws, refitted.posterior.draws)


def _without(record: CompressedData, taken: np.ndarray) -> CompressedData:
    """With so many values fewer at each node."""
    shares = 1 - taken / np.maximum(record.counts, 1e-300)
    ends = np.cumsum([len(group.nodes) for group in record.groups])[:-1]
    groups = [
        replace(replace(group, weights=group.weights * own).where(own > 1e-6), exact=group.exact)
        for group, own in zip(record.groups, np.split(shares, ends), strict=True)
    ]
    return replace(record, groups=tuple(group for group in groups if len(group.nodes)))
