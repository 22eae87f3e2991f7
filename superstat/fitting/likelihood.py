"""The log likelihood of a record as a short weighted sum, with its error under control."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from superstat.data.compressed import CompressedData, Group
from superstat.data.gauss import ranges, rule_for_panels
from superstat.fitting.model import FamilyModel
from superstat.fitting.quadrature import Intervals, Quadrature, choose_quadrature

MAX_ERROR = 0.01
# In the log likelihood, from each panel. There are some tens, and their errors partly cancel.
TOLERANCE = 2e-4
_ROW_SHARE = 0.05  # Of a panel's tolerance, for each piece of each cell.
_FIRST_WIDTH = 3.0
_FEW_NODES = 16
_MOST_LEVELS = 60


class LikelihoodRows(NamedTuple):
    """The rows of a likelihood: values first, then the windows on which they are conditional."""

    intervals: Intervals
    counts: np.ndarray  # Negative for windows.
    values: np.ndarray  # The row of each node.
    nodes: np.ndarray
    windows: np.ndarray  # The row of each node's window, or −1.


@dataclass(frozen=True)
class Likelihood:
    model: FamilyModel
    table: LikelihoodRows
    quadrature: Quadrature

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        return self._total(self.model.log_probabilities(self.quadrature, positions))

    def by_node(self, positions: np.ndarray) -> np.ndarray:
        """(position, node): for one value at each."""
        rows, windows = self.model.log_probabilities(self.quadrature, positions), self.table.windows
        return rows[:, self.table.values] - np.where(windows < 0, 0.0, rows[:, windows])

    def log_posterior(self, positions: np.ndarray) -> np.ndarray:
        rows, log_priors = self.model.with_priors(self.quadrature, positions)
        return self._total(rows) + log_priors

    def _total(self, rows: np.ndarray) -> np.ndarray:
        return np.einsum("pr,r->p", rows, self.table.counts)  # Too small for BLAS's threads.

    @property
    def node_counts(self) -> np.ndarray:
        return self.table.counts[self.table.values]


def padded(quadrature: Quadrature, counts: np.ndarray) -> tuple[Quadrature, np.ndarray]:
    """For a NumPyro model, so that other data share its compiled programs."""
    longer = quadrature.padded()
    return longer, np.pad(counts, (0, longer.links.shape[1] - len(counts)))


def log_likelihood(
    log_density: Callable[[Array], Array],
    quadrature: Quadrature,
    counts: ArrayLike,
    peak: Array | None = None,
) -> Array:
    """Of one law, in JAX."""
    return jnp.where(counts == 0, 0.0, quadrature.log_probabilities(log_density, peak)) @ counts


def _intervals(
    record: CompressedData, group: Group, values: np.ndarray
) -> tuple[Intervals, np.ndarray]:
    """The rows of these values of a group, and the row of each."""
    cells = record.cells(group, values)
    if not group.side:
        return Intervals.of_cells(values, cells), np.arange(len(values))
    # Censored values share the far part of their tails.
    order = np.argsort(-group.side * values)
    near = slice(0, 2) if group.side > 0 else slice(2, 4)
    limit = np.array([record.xmax if group.side > 0 else record.xmin])
    end = record.ramp(group.source, limit, -group.side, strictly=False)
    return Intervals.tails((values[:, None] + cells[:, near])[order], end, group.side), np.argsort(
        order
    )


def table_of(record: CompressedData, groups: list[Group]) -> LikelihoodRows:
    parts, values, first = [], [], 0
    for group in groups:
        intervals, rows = _intervals(record, group, group.nodes)
        parts.append(intervals)
        values.append(first + rows)
        first += len(rows)
    sources = np.concatenate([np.full(len(group.nodes), group.source) for group in groups])
    windows = np.full(len(sources), -1)
    low, high, _ = record.support
    for source in np.unique(sources):
        corners = record.window(source)
        if len(corners) > 1 or corners[0, 1] > low or corners[0, 2] < high:
            parts.append(Intervals.union(corners))
            first += len(corners)
            windows[sources == source] = first - 1
    weights, counts = np.concatenate([group.counts for group in groups]), np.zeros(first)
    counts[np.concatenate(values)] = weights
    counts -= np.bincount(windows[windows >= 0], weights[windows >= 0], first)
    nodes = np.concatenate([group.nodes for group in groups])
    return LikelihoodRows(Intervals.stacked(parts), counts, np.concatenate(values), nodes, windows)


def _tolerances(intervals: Intervals, counts: np.ndarray, tolerance: float) -> np.ndarray:
    """A row's error reaches all the rows that join it."""
    chain = np.cumsum(~intervals.joins) - 1
    return _ROW_SHARE * tolerance / np.maximum(np.bincount(chain, abs(counts))[chain], 1e-3)


def on_all_nodes(model: FamilyModel, position: np.ndarray, record: CompressedData) -> Likelihood:
    """With the record's own nodes, which all families share, and their batches."""
    table = table_of(record, list(record.groups))
    return Likelihood(
        model, table, choose_quadrature(model, position[None], record, table.intervals, 1e-5)
    )


def compress(
    model: FamilyModel,
    positions: np.ndarray,
    record: CompressedData,
    tolerance: float = TOLERANCE,
    prune: bool = True,
    order: int = 5,
) -> Likelihood:
    """With as few points as give the log likelihood at these positions."""
    groups = [
        _fewer_nodes(model, positions, record, one, tolerance, order) for one in record.groups
    ]
    table = table_of(record, groups)
    tolerances = _tolerances(table.intervals, table.counts, tolerance)
    quadrature = choose_quadrature(model, positions, record, table.intervals, tolerances, prune)
    return Likelihood(model, table, quadrature)


class _Sample(NamedTuple):
    """Rising values with their counts, and panels as slices of them."""

    values: np.ndarray
    places: np.ndarray  # On the record's axis.
    counts: np.ndarray
    order: int  # Of each panel's rule.

    def rules(self, record: CompressedData, panels: np.ndarray) -> tuple[np.ndarray, ...]:
        return rule_for_panels(record.axis, self.values, self.counts, panels, self.order)

    def may_hide_values(self, panels: np.ndarray, step: float) -> np.ndarray:
        """Nodes that are single values, or are all the points of a lattice, hide none."""
        (start, stop), totals = panels.T, np.append(0, np.cumsum(self.counts))
        span = self.values[stop - 1] - self.values[start]
        several = totals[stop] - totals[start] > stop - start + 0.5
        return several & (span >= step * (stop - start - 0.5))

    def halves(self, panels: np.ndarray) -> np.ndarray:
        """All the first halves, then all the second ones."""
        start, stop = panels.T
        middle = np.searchsorted(self.places, (self.places[start] + self.places[stop - 1]) / 2)
        middle = np.clip(middle, start + 1, stop - 1)
        return np.vstack([np.column_stack([start, middle]), np.column_stack([middle, stop])])


def _fewer_nodes(
    model: FamilyModel,
    positions: np.ndarray,
    record: CompressedData,
    group: Group,
    tolerance: float,
    order: int,
) -> Group:
    """Gauss rules on panels, which are halved until that no longer changes their sums."""
    if group.gaps.ndim == 2:
        return group
    step = 1.0 if record.support.is_discrete else group.gaps.min() * group.is_rounded

    def settle(sample: _Sample, panels: np.ndarray, exact: bool) -> tuple[list, list]:
        """Panels that pass; and those that had to become so narrow that bins are too coarse."""
        passed, unresolved = [], []
        for _ in range(_MOST_LEVELS):
            short = np.diff(panels)[:, 0] <= order
            passed.append(panels[short])
            if not len(panels := panels[~short]):
                break
            halves = sample.halves(panels)
            nodes, weights, owner = sample.rules(record, np.vstack([panels, halves]))
            intervals, rows = _intervals(record, group, nodes)
            tolerances = _tolerances(intervals, weights[np.argsort(rows)], tolerance)
            quadrature = choose_quadrature(model, positions, record, intervals, tolerances)
            terms = (
                model.log_probabilities(quadrature, positions)[:, rows]
                * np.where(owner < len(panels), -1, 1)
                * weights
            )
            with np.errstate(all="ignore"):
                misses, sizes = (
                    np.array([np.bincount(owner % len(panels), row) for row in part])
                    for part in (terms, abs(terms))
                )
                fails = np.any(abs(misses) > tolerance + 1e-12 * sizes, axis=0)
            passed.append(panels[~fails])
            panels = halves[np.tile(fails, 2)]
            coarse = (np.diff(panels)[:, 0] <= _FEW_NODES) & (not exact)
            coarse &= sample.may_hide_values(panels, step)
            unresolved.append(panels[coarse])
            panels = panels[~coarse]
        return [*passed, panels], unresolved

    sample = _Sample(group.nodes, record.axis.position(group.nodes), group.counts, order)
    # The cell at the start of the support is cut short, and so is unlike the rest.
    starts = np.union1d([0, 1], np.flatnonzero(np.diff(sample.places // _FIRST_WIDTH)) + 1)
    starts = starts[starts < len(sample.values)]
    panels = np.column_stack([starts, [*starts[1:], len(sample.values)]])
    passed, unresolved = settle(sample, panels, exact=group.exact is None)
    if sum(map(len, unresolved)):
        sample, panels = _opened(record, group, sample, np.vstack(passed), np.vstack(unresolved))
        passed, _ = settle(sample, panels, exact=True)
    nodes, weights, _ = sample.rules(record, np.vstack(passed))
    rising = np.argsort(nodes)
    rising = rising[weights[rising] > 0]
    return replace(group, nodes=nodes[rising], weights=weights[None, rising], exact=None)


def _opened(
    record: CompressedData,
    group: Group,
    sample: _Sample,
    passed: np.ndarray,
    unresolved: np.ndarray,
) -> tuple[_Sample, np.ndarray]:
    """The sample with the values themselves in place of the bins of `unresolved` panels."""
    assert group.exact is not None
    bins = record.axis.place(sample.values)[0]
    wanted = np.unique(bins[ranges(unresolved[:, 0], np.diff(unresolved)[:, 0])[0]])
    distinct, counts = group.exact(wanted)
    others = ~np.isin(bins, wanted)
    merged = np.append(sample.values[others], distinct)
    order = np.argsort(merged)
    merged, counts = merged[order], np.append(sample.counts[others], counts)[order]
    starts = np.searchsorted(merged, sample.values[np.append(passed[:, 0], unresolved[:, 0])])
    starts = np.union1d([0], starts[starts < len(merged)])
    panels = np.column_stack([starts, [*starts[1:], len(merged)]])
    return _Sample(merged, record.axis.position(merged), counts, sample.order), panels
