"""Gauss rules: m positive weights that sum any polynomial of degree 2m − 1 as the original does."""

import numpy as np

from superstat.data.bins import BinScale

SHORT_ORDER = 6


def ranges(starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices in each range, one range after the other, and the range that each belongs to."""
    owner = np.repeat(np.arange(len(starts)), sizes)
    return np.arange(len(owner)) + (starts - np.cumsum(sizes) + sizes)[owner], owner


def _from_recurrence(diagonal: np.ndarray, beside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Golub and Welsch's method, for a batch of rules whose weights add up to 1."""
    order = np.arange(diagonal.shape[1])
    matrix = np.zeros((len(diagonal), len(order), len(order)))
    matrix[:, order, order], matrix[:, order[1:], order[:-1]] = diagonal, beside
    nodes, vectors = np.linalg.eigh(matrix)
    return nodes, vectors[:, 0] ** 2


def _rules_for_slices(
    points: np.ndarray, weights: np.ndarray, starts: np.ndarray, stops: np.ndarray, order: int
) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights (slice, order) for slices of rising `points`, each longer than `order`."""
    index, owner = ranges(starts, stops - starts)
    low, high = points[starts], points[stops - 1]
    half = np.where(high > low, (high - low) / 2, 1.0)
    x = (points[index] - low[owner]) / half[owner] - 1
    total = np.bincount(owner, weights[index], len(starts))

    def summed(terms: np.ndarray) -> np.ndarray:
        return np.bincount(owner, terms, len(starts))

    # Lanczos's recurrence, for all slices at once.
    diagonal, beside = np.zeros((2, len(starts), order))
    previous, current = np.zeros_like(x), np.sqrt(weights[index] / total[owner])
    for k in range(order):
        diagonal[:, k] = summed(x * current**2)
        following = (x - diagonal[owner, k]) * current - beside[owner, k - 1] * previous
        size = np.sqrt(summed(following**2))
        beside[:, k] = np.where(size > 1e-9, size, 0.0)
        previous, current = current, following / np.where(size > 1e-9, size, np.inf)[owner]
    nodes, shares = _from_recurrence(diagonal, beside[:, :-1])
    return low[:, None] + half[:, None] * (np.clip(nodes, -1, 1) + 1), total[:, None] * shares


def rule_for_panels(
    axis: BinScale, values: np.ndarray, counts: np.ndarray, panels: np.ndarray, order: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nodes, their weights, and their panels, which are slices of the rising `values`.

    The polynomials are those of the position on `axis`. A short panel is its own rule.
    """
    sizes = np.diff(panels)[:, 0]
    long = sizes > order
    index, owner = ranges(panels[~long, 0], sizes[~long])
    starts, stops = panels[long].T
    places, weights = _rules_for_slices(axis.position(values), counts, starts, stops, order)
    nodes = np.clip(axis.value(places), values[starts, None], values[stops - 1, None])
    return (
        np.append(values[index], nodes),
        np.append(counts[index], weights),
        np.append(np.flatnonzero(~long)[owner], np.repeat(np.flatnonzero(long), order)),
    )


def rules_for_counts(sizes: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """For the mean over `sizes` evenly spaced points, each in the middle of its share of (0, 1)."""
    k = np.arange(1, order)
    squares = k**2 * np.maximum(1 - (k / sizes[:, None]) ** 2, 0) / (4 * (4 * k**2 - 1))
    return _from_recurrence(np.full((len(sizes), order), 0.5), np.sqrt(squares))


def short_rule(
    axis: BinScale, nodes: np.ndarray, weights: np.ndarray, width: float
) -> tuple[np.ndarray, np.ndarray]:
    """Gauss rules on panels of this width along the axis. The first node keeps its place."""
    places = axis.position(nodes)
    starts = np.union1d([0, 1], np.flatnonzero(np.diff(places // width)) + 1)
    starts = starts[starts < len(nodes)]
    panels = np.column_stack([starts, [*starts[1:], len(nodes)]])
    values, counts, _ = rule_for_panels(axis, nodes, weights, panels, SHORT_ORDER)
    rising = np.argsort(values)
    rising = rising[counts[rising] > 0]
    return values[rising], counts[rising]
