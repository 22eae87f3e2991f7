"""Which families the data can rule out, and whether they show any mixing at all."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from superstat.data.compressed import CompressedData
from superstat.fitting.families import UNMIXED
from superstat.fitting.fitted import Fitted, Gap, terms_at
from superstat.fitting.mode import Mode
from superstat.posterior.dependence import Variation

_ERRORS, _NATS = 2.0, 2.0
# If there is no mixing, a family with it gains more than this once in 10,000 times.
_MOST_BY_CHANCE = 6.0
_TOO_LIGHT = 3.0  # Standard errors.


def _is_small(gap: Gap) -> bool:
    return gap.size <= max(_ERRORS * gap.error, _NATS)


def _allows_no_mixing(gap: Gap) -> bool:
    """One huge value makes the error as large as the gap, though it refutes the local law."""
    return _is_small(gap) and gap.size <= _MOST_BY_CHANCE * gap.inflation


class Ranking(NamedTuple):
    gaps: dict[str, Gap]  # To the highest score, best first.
    plausible: list[str]
    has_mixing: bool | None
    light_tails: bool


def rank(
    fits: Mapping[str, Fitted], unmixed: Mode | None, record: CompressedData, is_dependent: bool
) -> Ranking:
    """`unmixed` is that family's mode, whether or not it is among the `fits`."""
    names = sorted(fits, key=lambda name: -fits[name].score)
    top = fits[names[0]]
    gaps = {
        name: Gap.of(
            top.score - fits[name].score, top.terms[0] - fits[name].terms[0], record, is_dependent
        )
        for name in names
    }
    plausible = [
        name
        for name, gap in gaps.items()
        if (_allows_no_mixing if name == UNMIXED.name else _is_small)(gap)
    ]
    mixtures = [fits[name] for name in names if fits[name].model.family.is_mixture]
    light = any(tails_are_light(one.mode, one.terms, record, is_dependent) for one in mixtures)
    if UNMIXED.name in plausible:
        plausible.sort(key=lambda name: name != UNMIXED.name)
        gaps = {name: gaps[name] for name in [UNMIXED.name, *names]}
    if light or UNMIXED.name in plausible:
        return Ranking(gaps, plausible, False, light)
    if not mixtures or unmixed is None:
        return Ranking(gaps, plausible, None, light)

    best = mixtures[0]
    if UNMIXED.name in fits:
        size, terms = best.score - fits[UNMIXED.name].score, fits[UNMIXED.name].terms
    else:
        # Each parameter costs a score about one nat.
        size = (
            best.score
            - unmixed.log_likelihood
            + len(unmixed.position) * best.posterior.widening.inflation
        )
        if not is_dependent and size > _MOST_BY_CHANCE:
            return Ranking(gaps, plausible, True, light)
        terms = terms_at(unmixed, record)
    gap = Gap.of(size, best.terms[0] - terms[0], record, is_dependent)
    # The answer stays "none" only where a reference model beats the local law and mixing does not.
    has_mixing = size > _NATS if UNMIXED.name in fits else not _allows_no_mixing(gap)
    return Ranking(gaps, plausible, bool(has_mixing), light)


def tails_are_light(
    mode: Mode, terms: np.ndarray, record: CompressedData, is_dependent: bool
) -> bool:
    """The score test: would the likelihood rise further if β's variance could be negative?"""
    model = mode.likelihood.model
    width = model.family.width
    if width is None or width.parameter in model.chosen:
        return False
    values = model.parameters(mode.position[None])
    variance = width.variance(values[width.parameter][0])
    index, counts = model.names.index(width.parameter), record.counts
    own, others = terms[1 + index], np.delete(terms[1:], index, axis=0)
    # Only what the other parameters cannot make up for counts.
    shared = np.linalg.lstsq((others * counts) @ others.T, (others * counts) @ own)[0] @ others
    terms = (own - shared) / (width.power * variance)
    variation = Variation.of(terms[None], record, is_dependent)
    # Light tails lack the large terms, so their own variance can be too small a yardstick.
    power, mean = float(model.local.power or 0.5), np.average(record.nodes, weights=counts)
    each = (mean**2 if record.support.is_discrete else power * (power + 1)) / 2
    information = max(record.count * each, variation.independent[0, 0])
    return bool(terms @ counts < -_TOO_LIGHT * np.sqrt(information * variation.inflations()[0]))
