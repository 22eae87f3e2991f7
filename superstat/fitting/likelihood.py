"""The log likelihood of a record as a short weighted sum, with its error under control."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from superstat.data.compressed import CompressedData, Group
from superstat.data.gauss import PanelRules, panels_between, ranges
from superstat.fitting.model import FamilyModel
from superstat.fitting.quadrature import Intervals, Quadrature, choose_quadrature
from superstat.fitting.subintervals import LOG_ZERO, log_zero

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
        own = rows[:, self.table.values]
        return own if windows.max() < 0 else own - np.where(windows < 0, 0.0, rows[:, windows])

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
    with np.errstate(over="ignore"):  # In float32, the farthest points lie at infinity.
        rows = jnp.where(counts == 0, 0.0, quadrature.log_probabilities(log_density, peak))
    # An impossible value must not cancel against an impossible window.
    return jnp.where(rows.min() < log_zero(rows) / 2, log_zero(rows), rows @ counts)


def _is_exact(group: Group) -> bool:
    """Whether its values are points, neither rounded nor censored."""
    return not (group.side or group.gaps.any())


def _intervals(
    record: CompressedData, group: Group, values: np.ndarray
) -> tuple[Intervals, np.ndarray]:
    """The rows of these values of a group, and the row of each."""
    if _is_exact(group):
        return Intervals.of_points(values), np.arange(len(values))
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
    for source in sorted({group.source for group in groups}):
        corners = record.windows[source]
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
    chain = (~intervals.joins).cumsum() - 1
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
        _fewer_nodes(model, positions, record, group, rules, tolerance, order)
        for group, rules in zip(record.groups, record.panel_rules, strict=True)
    ]
    table = table_of(record, groups)
    tolerances = _tolerances(table.intervals, table.counts, tolerance)
    quadrature = choose_quadrature(model, positions, record, table.intervals, tolerances, prune)
    return Likelihood(model, table, quadrature)


def _may_hide_values(rules: PanelRules, panels: np.ndarray, step: float) -> np.ndarray:
    """Nodes that are single values, or are all the points of a lattice, hide none."""
    (start, stop), totals = panels.T, np.append(0, np.cumsum(rules.counts))
    span = rules.values[stop - 1] - rules.values[start]
    several = totals[stop] - totals[start] > stop - start + 0.5
    return several & (span >= step * (stop - start - 0.5))


def _fewer_nodes(
    model: FamilyModel,
    positions: np.ndarray,
    record: CompressedData,
    group: Group,
    rules: PanelRules,
    tolerance: float,
    order: int,
) -> Group:
    """Gauss rules on panels, which are halved until that no longer changes their sums."""
    if group.gaps.ndim == 2:
        return group
    step = 1.0 if record.support.is_discrete else group.gaps.min() * group.is_rounded

    def log_probabilities(nodes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if _is_exact(group):
            return np.maximum(model.evaluate(positions, nodes)[0], LOG_ZERO)
        intervals, rows = _intervals(record, group, nodes)
        tolerances = _tolerances(intervals, weights[rows.argsort()], tolerance)
        quadrature = choose_quadrature(model, positions, record, intervals, tolerances)
        return model.log_probabilities(quadrature, positions)[:, rows]

    def fail(rules: PanelRules, panels: np.ndarray, halves: np.ndarray) -> np.ndarray:
        nodes, weights = rules(np.concatenate([panels, halves]), order).reshape(2, -1)
        logs = log_probabilities(nodes, weights)
        with np.errstate(all="ignore"):
            terms = (logs * weights).reshape(len(positions), 3, len(panels), order)
            misses = np.einsum("pwsn,w->ps", terms, [-1.0, 1.0, 1.0])
            return (abs(misses) > tolerance + 1e-12 * abs(terms).sum(axis=(1, 3))).any(axis=0)

    def settle(rules: PanelRules, panels: np.ndarray, exact: bool) -> tuple[np.ndarray, list]:
        """Panels that pass; and those that had to become so narrow that bins are too coarse."""
        passed, unresolved = [], []
        for _ in range(_MOST_LEVELS):
            short = panels[:, 1] - panels[:, 0] <= order
            passed.append(panels[short])
            if not len(panels := panels[~short]):
                break
            fails = fail(rules, panels, rules.halves(panels))
            passed.append(panels[~fails])
            if not len(panels := panels[fails]):
                break
            panels = rules.halves(panels)
            if not exact and (coarse := panels[:, 1] - panels[:, 0] <= _FEW_NODES).any():
                coarse &= _may_hide_values(rules, panels, step)
                unresolved += list(panels[coarse])
                panels = panels[~coarse]
        return np.concatenate([*passed, panels]), unresolved

    passed, unresolved = settle(rules, rules.of_width(_FIRST_WIDTH), exact=group.exact is None)
    if unresolved:
        rules, panels = _opened(group, rules, passed, np.array(unresolved))
        passed, _ = settle(rules, panels, exact=True)
    nodes, weights = rules.joined(passed, order)
    return replace(group, nodes=nodes, weights=weights[None], exact=None)


def _opened(
    group: Group, rules: PanelRules, passed: np.ndarray, unresolved: np.ndarray
) -> tuple[PanelRules, np.ndarray]:
    """With the values themselves in place of the bins of `unresolved` panels."""
    assert group.exact is not None
    bins = rules.axis.place(rules.values)[0]
    wanted = np.unique(bins[ranges(unresolved[:, 0], np.diff(unresolved)[:, 0])[0]])
    distinct, counts = group.exact(wanted)
    others = ~np.isin(bins, wanted)
    merged = np.append(rules.values[others], distinct)
    order = np.argsort(merged)
    merged, counts = merged[order], np.append(rules.counts[others], counts)[order]
    starts = np.searchsorted(merged, rules.values[np.append(passed[:, 0], unresolved[:, 0])])
    edges = np.union1d([0, len(merged)], starts)
    return PanelRules(rules.axis, merged, counts), panels_between(edges)
