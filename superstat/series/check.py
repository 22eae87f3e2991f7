"""A check of the fit: the autocorrelation of |u|, against that of series drawn from the model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from superstat.intervals import median_interval
from superstat.series.emissions import Observations
from superstat.series.outlook import Outlook

# A test fails only if the series is beyond every copy, so each errs once in 200 times.
_COPIES = 199
_FEWEST_LAGS, _MOST_LAGS, _LAGS_PER_T = 1000, 20_000, 20
_LONGEST = 2**17  # Beyond this length, further values would only show trifles.
_TRIFLE = 0.02  # The least miss in a correlation that counts.
_TRIFLE_IN_SPREAD, _FEWEST_RELAXATIONS = 0.05, 50
_OCTAVES = (1, 3)  # How many are pooled.
_NEIGHBOURS = 101  # Frequencies that set the level about a peak.


class Check(NamedTuple):
    columns: dict[str, np.ndarray]  # By lag, from 1.
    misfits: dict[str, float]  # With their sizes, as errors in a correlation.


class _Memory(NamedTuple):
    correlations: np.ndarray
    peak: float  # The highest of the periodogram, over the level about it.
    period: float
    share: float  # Of the variance, in that peak.
    spread: float  # The mean distance of the sizes from their mean, over that mean.


def _measurer(seen: np.ndarray, lags: int) -> Callable[[np.ndarray], _Memory]:
    size = fft.next_fast_len(len(seen) + lags, real=True)
    pairs = fft.irfft(abs(fft.rfft(seen.astype(float), size)) ** 2, size)[: lags + 1]

    def measure(sizes: np.ndarray) -> _Memory:
        spectrum = fft.rfft(np.where(seen, sizes - sizes[seen].mean(), 0.0), size)
        power = spectrum.real**2 + spectrum.imag**2 + 1e-300
        covariances = fft.irfft(power, size)[: lags + 1] / np.maximum(pairs, 1)
        heights = power / np.maximum(ndimage.uniform_filter1d(power, _NEIGHBOURS), 1e-300)
        top = 4 + int(np.argmax(heights[4:]))  # A cycle must repeat.
        share = 2 * power[top] / pairs[0] ** 2 / covariances[0]
        own, correlations = sizes[seen], (covariances[1:] / covariances[0]).clip(-1, 1)
        spread = abs(own - own.mean()).mean() / max(own.mean(), 1e-300)
        return _Memory(correlations, heights[top], size / top, share, spread)

    return measure


def _copy(
    observations: Observations, outlook: Outlook, draw: int, part: slice, rng: np.random.Generator
) -> np.ndarray:
    """A series from one posterior draw, recorded as the real one was."""
    local = outlook.local.take(draw)
    noise = observations.innovations(rng.normal(size=len(observations.seen[part])), local)
    values = observations.draw(outlook.simulate(draw, noise, rng), local, noise, part, rng)
    return observations.recorded(values, rng)


def _busiest_part(seen: np.ndarray) -> slice:
    if len(seen) <= _LONGEST:
        return slice(None)
    counts = np.append(0, np.cumsum(seen))
    first = int(np.argmax(counts[_LONGEST:] - counts[:-_LONGEST]))
    return slice(first, first + _LONGEST)


def check_memory(observations: Observations, outlook: Outlook, rng: np.random.Generator) -> Check:
    part = _busiest_part(observations.seen)
    seen, loc = observations.seen[part], float(np.median(outlook.loc))
    wanted = np.clip(_LAGS_PER_T * np.median(outlook.T), _FEWEST_LAGS, _MOST_LAGS)
    measure = _measurer(seen, int(min(wanted, len(seen) // 4)))
    own = measure(observations.sizes(observations.values[part], loc, part))
    copies = []
    for draw in (i % len(outlook.T) for i in range(_COPIES)):
        values = _copy(observations, outlook, draw, part, rng)
        copies.append(measure(observations.sizes(values, outlook.loc[draw], part)))

    correlations = np.array([each.correlations for each in (own, *copies)])
    band = median_interval(correlations[1:], axis=0, interpolate=True)
    columns = dict(
        zip(["observed", "median", "lower", "upper"], [own.correlations, *band], strict=True)
    )
    misfits = _misfit_of_memory(correlations)
    if own.peak > max(each.peak for each in copies) and own.share > _TRIFLE / 4:
        text = f"|u| has a cycle of about {own.period:.4g} samples. Remove it with period=."
        misfits[text] = own.share
    if observations.is_positive:
        spreads = np.array([each.spread for each in (own, *copies)])
        misfits |= _misfit_of_spread(spreads, bool(outlook.local.shape.any()))
        relaxations = len(seen) * (1 - np.median(outlook.phi))
        if relaxations < _FEWEST_RELAXATIONS and np.median(outlook.phi) > 0.5:
            text = (
                f"The values relax only about {relaxations:.0f} times in this record, too few to "
                "show their law. So do not quote q, or risks beyond the next few steps."
            )
            misfits[text] = 1.0
    return Check(columns, misfits)


def _misfit_of_spread(spreads: np.ndarray, has_free_shape: bool) -> dict[str, float]:
    """With a strong memory, a local law of the wrong shape can follow the values step by step."""
    middle = np.median(spreads)
    # Heavy tails scatter the copies far upwards, so each side has its own scale.
    scores = abs(spreads - middle) / np.maximum(
        abs(np.where(spreads > middle, *np.quantile(spreads, [0.9, 0.1])) - middle), 1e-12
    )
    if not (scores[0] > scores[1:].max() and abs(spreads[0] - middle) > _TRIFLE_IN_SPREAD):
        return {}
    other = 'local="gaussian", which may be skewed'
    other = other if has_free_shape else f'local="gamma", whose shape is free, or {other}'
    text = (
        f"The values lie {spreads[0]:.0%} of their mean away from it on average, where the model "
        f"gives {middle:.0%}. The local law has the wrong shape, so do not quote T, q or risks. "
        f"Try {other}."
    )
    return {text: abs(spreads[0] - middle)}


def _misfit_of_memory(correlations: np.ndarray) -> dict[str, float]:
    """The first row is the series. Lags are pooled by octave, as long memory is weak and wide."""
    edges = np.unique(np.minimum(2 ** np.arange(32) - 1, correlations.shape[1]))
    starts, stops = np.hstack([(edges[:-count], edges[count:]) for count in _OCTAVES])
    totals = np.pad(np.cumsum(correlations, axis=1), ((0, 0), (1, 0)))
    widths = stops - starts
    octaves = (totals[:, stops] - totals[:, starts]) / widths
    low, middle, high = np.quantile(octaves, [0.1, 0.5, 0.9], axis=0)
    misses = octaves - middle
    scores = abs(misses) / np.maximum(np.where(misses > 0, high - middle, middle - low), 1e-12)
    failing = (scores[0] > scores[1:].max()) & (abs(misses[0]) > _TRIFLE)
    if not failing.any():
        return {}
    worst = np.argmax(abs(misses[0]) * failing)
    first, last = starts[worst] + 1, starts[worst] + widths[worst]
    lags = f"lags {first} to {last}" if last > first else f"lag {first}"
    cause = (
        "β has more time scales than the model, or there is a trend or a cycle (trend=, period=)."
        if misses[0, worst] > 0 or middle[worst] < _TRIFLE
        else "The values have dynamics that the model lacks."
    )
    text = (
        f"At {lags}, |u| has the autocorrelation {octaves[0, worst]:.3f}, where the model gives "
        f"{middle[worst]:.3f}. {cause}"
    )
    return {text: abs(misses[0, worst])}
