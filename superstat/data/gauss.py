"""Gauss rules: m positive weights that sum any polynomial of degree 2m − 1 as the original does."""

import numpy as np

from superstat.data.bins import BinScale

SHORT_ORDER = 6


def ranges(starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices in each range, one range after the other, and the range that each belongs to."""
    owner = np.arange(len(starts)).repeat(sizes)
    return np.arange(len(owner)) + (starts - sizes.cumsum() + sizes).repeat(sizes), owner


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
    sizes = stops - starts
    index, firsts = ranges(starts, sizes)[0], sizes.cumsum() - sizes
    low, high = points[starts], points[stops - 1]
    half = np.where(high > low, (high - low) / 2, 1.0)
    x, weights = (points[index] - low.repeat(sizes)) / half.repeat(sizes) - 1, weights[index]
    total = np.add.reduceat(weights, firsts)

    # Lanczos's recurrence, for all slices at once.
    diagonal, beside = np.zeros((2, len(starts), order))
    previous, current = 0.0, np.sqrt(weights / total.repeat(sizes))
    for k in range(order):
        following = x * current
        diagonal[:, k] = np.add.reduceat(following * current, firsts)
        if k == order - 1:
            break
        following -= diagonal[:, k].repeat(sizes) * current + previous
        size = np.sqrt(np.add.reduceat(following * following, firsts))
        beside[:, k] = np.where(size > 1e-9, size, 0.0)
        previous = beside[:, k].repeat(sizes) * current
        current = following / np.where(size > 1e-9, size, np.inf).repeat(sizes)
    nodes, shares = _from_recurrence(diagonal, beside[:, :-1])
    return low[:, None] + half[:, None] * (nodes.clip(-1, 1) + 1), total[:, None] * shares


class PanelRules:
    """Gauss rules on panels, which are slices (start, stop) of rising `values` with `counts`.

    The polynomials are those of the position on `axis`. Each rule is found once.
    """

    def __init__(self, axis: BinScale, values: np.ndarray, counts: np.ndarray) -> None:
        self.axis, self.values, self.counts = axis, values, counts
        self.places = axis.position(values)
        self._found: dict[tuple[int, ...], np.ndarray] = {}

    def __call__(self, panels: np.ndarray, order: int) -> np.ndarray:
        """(nodes or weights, panel, order). A short panel is its own rule, with zeros to fill."""
        keys = [(*panel, order) for panel in panels.tolist()]
        if new := [key for key in keys if key not in self._found]:
            starts, stops, _ = np.array(new).T
            index = starts[:, None] + np.arange(order)
            inside = np.minimum(index, stops[:, None] - 1)
            rules = np.stack([self.values[inside], self.counts[inside] * (index == inside)], axis=1)
            if (long := stops - starts > order).any():
                starts, stops = starts[long], stops[long]
                places, weights = _rules_for_slices(self.places, self.counts, starts, stops, order)
                ends = self.values[starts, None], self.values[stops - 1, None]
                rules[long, 0], rules[long, 1] = self.axis.value(places).clip(*ends), weights
            self._found.update(zip(new, rules, strict=True))
        return np.array([self._found[key] for key in keys]).swapaxes(0, 1)

    def joined(self, panels: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
        """Rising nodes, and their weights."""
        nodes, weights = self(panels, order).reshape(2, -1)
        rising = nodes.argsort()
        rising = rising[weights[rising] > 0]
        return nodes[rising], weights[rising]

    def of_width(self, width: float) -> np.ndarray:
        """The first value is a panel of its own: at the start of the support, its cell is short."""
        cells = np.floor(self.places / width)
        is_start = np.concatenate([[True], cells[1:] != cells[:-1], [True]])
        is_start[1] = True
        return panels_between(is_start.nonzero()[0])

    def halves(self, panels: np.ndarray) -> np.ndarray:
        """All the first halves, then all the second ones."""
        start, stop = panels.T
        middle = self.places.searchsorted((self.places[start] + self.places[stop - 1]) / 2)
        middle = middle.clip(start + 1, stop - 1)
        return np.concatenate([start, middle, middle, stop]).reshape(2, -1).T


def panels_between(edges: np.ndarray) -> np.ndarray:
    return np.array([edges[:-1], edges[1:]]).T


def rules_for_counts(sizes: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """For the mean over `sizes` evenly spaced points, each in the middle of its share of (0, 1)."""
    k = np.arange(1, order)
    squares = k**2 * np.maximum(1 - (k / sizes[:, None]) ** 2, 0) / (4 * (4 * k**2 - 1))
    return _from_recurrence(np.full((len(sizes), order), 0.5), np.sqrt(squares))


def short_rule(
    axis: BinScale, nodes: np.ndarray, weights: np.ndarray, width: float
) -> tuple[np.ndarray, np.ndarray]:
    """Gauss rules on panels of this width along the axis. The first node keeps its place."""
    rules = PanelRules(axis, nodes, weights)
    return rules.joined(rules.of_width(width), SHORT_ORDER)
