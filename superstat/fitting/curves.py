"""The observed survival and density of a fit's values, beside those of its families."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from superstat.data.compressed import CompressedData
from superstat.fitting.risk import Tails
from superstat.fitting.tail_check import tally
from superstat.intervals import INTERVAL_COLUMNS, median_interval

if TYPE_CHECKING:
    import pandas as pd

_FINE_POINTS = 100
_PAST_THE_DATA = 0.04  # Of their range along the scale.


class Scale(NamedTuple):
    """Points that are even in asinh((x − centre)/unit) suit both the bulk and the tails."""

    centre: float
    unit: float
    low: float
    high: float

    @classmethod
    def of(cls, record: CompressedData) -> "Scale":
        nodes, counts = record.nodes, record.counts
        low, high = nodes.min(), nodes.max()
        if record.support.start is None:
            return cls(record.centre, 2 * record.spread, low, high)
        above = nodes > record.centre
        least = np.quantile(nodes[above], 0.02, weights=counts[above], method="inverted_cdf")
        unit = max(least - record.centre, 1e-3 * record.spread)
        shows_all = low == record.centre or record.support.is_discrete
        # The least of continuous values lie decades below the rest, and show nothing.
        return cls(record.centre, unit, low if shows_all else least, high)

    def points(self, count: int, margin: float = 0.0) -> np.ndarray:
        low, high = np.arcsinh((np.array([self.low, self.high]) - self.centre) / self.unit)
        reach = margin * (high - low)
        places = np.linspace(low - reach * (low < 0), high + reach, count)
        return self.centre + self.unit * np.sinh(places)


def _between_cells(record: CompressedData, edges: np.ndarray) -> np.ndarray:
    """Each edge moves, past no possible value, to the middle of its gap."""
    if len(record.recordings) > 1:
        return edges
    recording = record.recordings[0]
    return (recording.beside(edges, 1, True) + recording.beside(edges, -1, False)) / 2


def _within_window(record: CompressedData, edges: np.ndarray) -> np.ndarray:
    """And within the support. On a lattice, the first cell is whole."""
    low, high = max(record.xmin, record.support.low), min(record.xmax, record.support.high)
    half = record.recordings[0].gaps(np.zeros(1))[0, 0] / 2 if not record.is_histogram else 0.0
    first = record.recordings[0].beside(np.array([low]), 1, False) if np.isfinite(low) else low
    return np.clip(edges, first - half, high + half)


def _table(
    record: CompressedData, edges: np.ndarray, above: np.ndarray, below: np.ndarray
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Places and heights for each curve, from the shares on either side of rising edges."""
    recording, start = record.recordings[0], record.support.start
    last = first = edges
    if len(record.recordings) == 1:
        last, first = (recording.beside(edges, side, False) for side in (-1, 1))
    places = (first[:-1] + last[1:]) / 2
    if start is not None:
        with np.errstate(invalid="ignore"):
            geometric = start + np.sqrt((first[:-1] - start) * (last[1:] - start))
        places = np.where(geometric > start, geometric, places)
    inside = (last >= record.support.low) | (not record.support.is_discrete)
    return {
        "density": (places, np.maximum(-np.diff(above), 0) / np.diff(edges)),
        "upper": (last[inside], above[..., inside]),
        "lower": (first, below),
    }


def observed(record: CompressedData) -> "dict[str, pd.DataFrame]":
    """By curve: `x` and the `observed` height. Censored values count as Kaplan and Meier's do."""
    import pandas as pd

    scale, axis = Scale.of(record), record.axis
    edges = scale.points(int(np.clip(2 * record.count**0.3, 8, 44)), 1e-3)
    if record.is_histogram:
        cuts = np.concatenate([[record.xmin], record.cuts, [record.xmax]])
        cuts = cuts[np.isfinite(cuts)]
        edges = cuts[abs(cuts - edges[:, None]).argmin(axis=1)] if len(cuts) > 60 else cuts
        counted = edges = np.unique(edges)
    else:
        # Counts are exact only at the edges of the summary's bins.
        counted = axis.at(axis.place(edges)[0], 1.0)
        counted = np.append(scale.low - 1e-3 * axis.floor, counted[1:])
        edges, kept = np.unique(_between_cells(record, counted), return_index=True)
        counted = counted[kept]
    upper, lower = tally(record, "upper"), tally(record, "lower")
    # Censoring on one side hides nothing from the estimate that runs towards it.
    from_below = np.any(upper.sides < 0) and not np.any(upper.sides > 0)
    above = 1 - lower.share(-counted) if from_below else upper.share(counted)
    known = (counted > upper.nodes[upper.sides < 0].max(initial=-np.inf)) | from_below
    if from_below:
        known &= counted >= upper.nodes[0]
    elif np.any(upper.sides > 0):
        known &= counted <= upper.nodes[-1]
    above = np.round(above[known] * record.count, 6) / record.count
    curves = _table(record, edges[known], above, 1 - above)
    return {name: pd.DataFrame({"x": x, "observed": y}) for name, (x, y) in curves.items()}


def fitted(tails: Tails) -> "dict[str, pd.DataFrame]":
    """By curve: `x`, and the `median`, `lower` and `upper` of the height for recorded values."""
    import pandas as pd

    record = tails.record
    scale = Scale.of(record)
    points = np.append(
        scale.low - 1e-3 * record.axis.floor, scale.points(_FINE_POINTS, _PAST_THE_DATA)
    )
    edges = np.unique(_within_window(record, _between_cells(record, points)))
    edges = edges[np.append(True, np.diff(edges) > 1e-2 * record.axis.floor)]
    logs = tails.log_beyond(edges, "upper")
    curves = _table(record, edges, np.exp(logs), -np.expm1(logs))
    return {
        name: pd.DataFrame(np.c_[x, median_interval(y, axis=0).T], columns=["x", *INTERVAL_COLUMNS])
        for name, (x, y) in curves.items()
    }
