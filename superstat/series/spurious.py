"""What can pass for a slowly changing β, and is not one."""

import numpy as np
from scipy import special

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
_LINEAR = (
    "The values have a linear memory that AR(1) does not describe, as an oscillation, a filter or "
    "overlapping differences give. It mimics a changing β. Fit every k-th value, x[::k], or the "
    "residuals of an autoregression."
)


def find_spurious_time_scale(observations: Observations) -> tuple[str | None, bool]:
    """A misfit that imitates a time scale, and whether it leaves no other sign of one."""
    values = observations.adjusted
    if observations.has_autoregression and (whitened := _whitened(values[:_MOST_VALUES])):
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
    at = int(np.nanargmax(sizes))
    return (
        f"The evidence rests on lone wild values, such as x[{at}] = "
        f"{observations.values[at]:.6g}. If they are faults, mark them with NaN."
    ), True


def wild_places(observations: Observations) -> np.ndarray:
    """Of the few values that come as a far greater surprise than any other, the greatest first."""
    values, phi = observations.deviations(), observations.first_phi
    shocks = values - phi * np.append(np.nan, values[:-1])
    sizes = np.nan_to_num(abs(np.where(np.isnan(shocks), values * (1 - phi**2) ** 0.5, shocks)))
    # Under a light tail, a smaller gap is as great a surprise.
    tail = np.sort(np.partition(sizes, -_TAIL)[-_TAIL:])[:-1]
    spacing = np.log(tail[1:] / tail[0]).mean() if tail[0] > 0 else np.inf
    places = wild(sizes, int(observations.seen.sum()), np.clip(np.exp(4 * spacing), 1.2, _APART))
    # Where the values have a memory, the return from a wild one is a surprise too.
    is_return = np.isin(places - 1, places) & (abs(values[places]) < abs(values[places - 1]) / 2)
    return places[~is_return]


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
