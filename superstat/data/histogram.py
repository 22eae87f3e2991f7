"""From a histogram to a `CompressedData`."""

from typing import Any

import numpy as np

from superstat.data.bins import BinScale
from superstat.data.columns import as_column, counted, refuse
from superstat.data.compressed import CompressedData, Group, Support
from superstat.data.first_pass import FEWEST_VALUES
from superstat.data.prepare import WHOLE_NUMBERS, Prepared, require_sizes
from superstat.data.recording import Recording
from superstat.errors import InputError

MOST_BINS, MOST_UNEQUAL_BINS = 100_000, 2000
_FEWEST_EQUAL = 50
_FEWEST_FILLED = 3


def prepare_histogram(edges: Any, counts: Any, support: Support) -> Prepared:
    """A bin runs from its edge up to the next, which it does not include."""
    edges, counts = as_column(edges, "edges", finite=False), as_column(counts, "counts")
    _check(edges, counts)
    notes = [
        f"{counted(round(counts.sum()), 'value')} in {counted(len(counts), 'bin')}, from "
        f"{edges[0]:g} to {edges[-1]:g}. The fit and its probabilities are conditional on that.",
        "A histogram has no order, so the values are taken as independent.",
    ]
    # A bin of counts holds the whole numbers in it.
    shift = 0.5 * support.is_discrete
    edges = np.ceil(edges) - shift if support.is_discrete else edges
    inside = np.clip(edges, support.low - shift, support.high + shift)
    refuse(
        counts,
        (counts > 0) & (inside[1:] <= inside[:-1]),
        f"The local law gives only values from {support.low:g} to {support.high:g}",
        "counts of bins that hold no such value",
        'For signed values, pass local="gaussian".',
        "counts",
    )
    low, high, counts = inside[:-1][counts > 0], inside[1:][counts > 0], counts[counts > 0]
    reach = np.ptp(inside[np.isfinite(inside)])
    nodes = (
        np.where(np.isinf(low), high - reach, low) + np.where(np.isinf(high), low + reach, high)
    ) / 2
    gaps = 2 * np.column_stack([nodes - low, high - nodes])

    centre = _median(nodes, counts) if support.start is None else support.start
    distances = abs(nodes - centre)
    spread = _median(distances[distances > 0], counts[distances > 0])
    require_sizes(spread, nodes)
    record = CompressedData(
        groups=_groups(nodes, counts, gaps),
        recordings=(WHOLE_NUMBERS if support.is_discrete else Recording(),),
        support=support,
        axis=BinScale.of(nodes, support.start),
        xmin=edges[0],
        xmax=edges[-1],
        cuts=inside[1:-1],
        centre=centre,
        spread=spread,
        offered=round(counts.sum()),
        is_histogram=True,
    )
    return Prepared(record, False, notes)


def _groups(nodes: np.ndarray, counts: np.ndarray, gaps: np.ndarray) -> tuple[Group, ...]:
    """Many bins of one width are a lattice, whose sum can be shortened."""
    width = np.quantile(gaps[:, 0], 0.5, method="lower")
    equal = np.all(np.isclose(gaps, width, rtol=1e-7, atol=0), axis=1)
    equal &= equal.sum() >= _FEWEST_EQUAL
    if np.sum(~equal) > MOST_UNEQUAL_BINS:
        raise InputError(
            f"A histogram may have {MOST_UNEQUAL_BINS:,} filled bins of unequal widths, and this "
            f"has {np.sum(~equal):,}. Merge bins, or pass the values themselves to ss.fit."
        )
    parts = [(equal, np.full(2, width)), (~equal, gaps[~equal])]
    return tuple(Group(nodes[on], counts[None, on], 0, own) for on, own in parts if on.any())


def _median(values: np.ndarray, counts: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, weights=counts, method="inverted_cdf"))


def _check(edges: np.ndarray, counts: np.ndarray) -> None:
    if len(edges) != len(counts) + 1:
        swapped = (
            " They may be the wrong way round: edges come first."
            if len(counts) > len(edges)
            else ""
        )
        raise InputError(
            f"A histogram has one more edge than it has counts, but here are {len(edges):,} edges "
            f"and {len(counts):,} counts. Give the edges of the bins, not their centres.{swapped}"
        )
    if len(counts) > MOST_BINS:
        raise InputError(
            f"A histogram may have {MOST_BINS:,} bins, and this has {len(counts):,}. Merge bins, "
            "or pass the values themselves to ss.fit."
        )
    rising = np.append(~np.isnan(edges[:1]), edges[1:] > edges[:-1])
    refuse(edges, ~rising, "Each edge must lie above the last", "not", "Sort them.", "edges")
    refuse(
        counts,
        ~((counts >= 0) & (abs(counts - np.rint(counts)) < 1e-6)),
        "Counts must be whole numbers of 0 or more",
        "not",
        "Errors follow from the number of values in each bin, so densities and weights will not "
        "do. For a spectrum with errors of its own, see models/tsallis_spectrum.py.",
        "counts",
    )
    filled = np.count_nonzero(counts)
    if filled < _FEWEST_FILLED or counts.sum() < FEWEST_VALUES:
        raise InputError(
            f"A fit needs at least {FEWEST_VALUES} values in {_FEWEST_FILLED} bins, but there are "
            f"{counts.sum():g} in {filled}. Use narrower bins, or more values."
        )
