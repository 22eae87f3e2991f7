"""What can pass for a slowly changing β, and is not one."""

from dataclasses import replace

import numpy as np
from scipy import ndimage, special

from superstat.data.order import neighbours_correlate
from superstat.fitting.influence import wild
from superstat.series.emissions import Observations

_LAGS = 12
_MOST_VALUES = 2**17
_FALSE_ALARM_RATE = 0.001
_STRONG = 0.15  # The share of the variance of AR(1) residuals that more lags explain.
_WILD = 10.0  # Times the size that nine in ten values stay within.
_APART = 2.0  # Times the next largest. Under heavy tails, a nearer value matters little.
_TAIL = 20
# The largest of a tail lies so many of its mean log spacings above the next once in 400 times.
_SPACINGS = 7.0
_NEIGHBOURS, _LEAST_WILD = 21, 8.0  # Times the upper quartile of the sizes about it.
_LINEAR = (
    "The values have a linear memory that the model lacks, as an oscillation, a filter or "
    "overlapping differences give. It mimics a changing β. Fit every k-th value, x[::k], or the "
    "residuals of an autoregression."
)


def find_spurious_time_scale(observations: Observations) -> tuple[str | None, bool]:
    """A misfit that imitates a time scale, and whether it leaves no other sign of one."""
    values = observations.adjusted
    rest = values.copy()
    if observations.memory:
        rest[observations.seen] = observations.shocks()
    if observations.has_autoregression and (whitened := _whitened(rest[:_MOST_VALUES])):
        residuals, share = whitened
        if not neighbours_correlate(abs(residuals), 0.0):
            return _LINEAR, True
        if share > _STRONG:
            return _LINEAR, False
    sizes = abs(values)
    usual = np.nanquantile(sizes, 0.9)
    far = np.flatnonzero((sizes > _WILD * usual) & (usual > 0))
    if not len(far) or neighbours_correlate(values[observations.seen], 0.0):
        return None, False
    beside = np.append(sizes, np.nan)[np.append(far - 1, far + 1)]
    if np.any(beside > _WILD / 2 * usual):
        return None, False
    return on_wild_values(observations, int(np.nanargmax(sizes))), True


def on_wild_values(observations: Observations, at: int) -> str:
    return (
        f"The evidence rests on lone wild values, such as x[{at}] = "
        f"{observations.values[at]:.6g}. If they are faults, mark them with NaN."
    )


def wild_places(observations: Observations) -> np.ndarray:
    """Of the few values that come as a far greater surprise than any other, the greatest first."""
    sizes = abs(observations.shocks())
    # Under a light tail, a smaller gap is as great a surprise.
    spacing = _spacing(np.sort(np.partition(sizes, -_TAIL)[-_TAIL:])[:-1])
    places = wild(sizes, len(sizes), np.clip(np.exp(4 * spacing), 1.2, _APART))
    return _without_returns(observations, places)


def _spacing(rising: np.ndarray) -> float:
    """Hill's estimate of the reciprocal of a tail's exponent."""
    return float(np.log(rising[1:] / rising[0]).mean()) if rising[0] > 0 else np.inf


def _without_returns(observations: Observations, places: np.ndarray) -> np.ndarray:
    """As steps. Where the values have a memory, the return from a wild one is a surprise too."""
    values = observations.adjusted[observations.seen]
    before, last, own = (values[np.maximum(places - back, 0)] for back in (2, 1, 0))
    is_return = np.isin(places - 1, places) & (abs(own - before) < abs(last - before) / 2)
    return np.flatnonzero(observations.seen)[places[~is_return]]


def _beyond_tail(observations: Observations) -> np.ndarray:
    sizes = abs(observations.shocks())
    about = ndimage.percentile_filter(sizes, 75, _NEIGHBOURS)
    sizes = sizes / np.maximum(about, np.median(about[about > 0]) / 100 if about.any() else 1.0)
    if not len(places := wild(sizes, len(sizes), 1.5)):
        return places
    rising = np.sort(np.partition(sizes, -_TAIL - len(places))[-_TAIL - len(places) :])
    for count in range(len(places), 0, -1):
        gap = _SPACINGS * _spacing(rising[-count - _TAIL - 1 : -count])
        if rising[-count] > _LEAST_WILD and np.log(rising[-count]) > gap + np.log(
            rising[-count - 1]
        ):
            return np.sort(places[:count])
    return places[:0]


def wild_readings(observations: Observations) -> np.ndarray:
    """The steps of a few values that no β could explain: each set against its neighbours, they lie
    far beyond the tail of all the others."""
    if not len(places := _without_returns(observations, _beyond_tail(observations))):
        return places
    values = observations.values.copy()
    values[places] = np.nan
    # After a lasting jump, the next value is as wild as the first was.
    return places[:0] if len(_beyond_tail(replace(observations, values=values))) else places


def _whitened(values: np.ndarray) -> tuple[np.ndarray, float] | None:
    """The residuals of an autoregression and its gain over AR(1), if that is more than chance."""
    rows = np.lib.stride_tricks.sliding_window_view(values, _LAGS + 1)
    rows = rows[~np.isnan(rows).any(axis=1)]
    if len(rows) < 10 * _LAGS:
        return None
    past, present = np.column_stack([rows[:, :-1], np.ones(len(rows))]), rows[:, -1]
    short, long = (present - x @ np.linalg.lstsq(x, present)[0] for x in (past[:, -2:], past))
    gain = 1 - np.sum(long**2) / np.sum(short**2)
    is_real = special.chdtrc(_LAGS - 1, len(rows) * gain) < _FALSE_ALARM_RATE
    return (long, float(gain)) if is_real else None
