"""`summarise`: any number of values as a short likelihood, for a user's own NumPyro model."""

from dataclasses import dataclass, field, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution

from superstat.data.bins import BinMoments, BinScale, middle
from superstat.data.columns import as_column
from superstat.data.compressed import CompressedData, Group, Support
from superstat.data.gauss import SHORT_ORDER, short_rule
from superstat.data.lattice import thinned
from superstat.data.missing import Missing, MissingArgument
from superstat.data.options import DataOptions
from superstat.data.parts import Parts, parts_of
from superstat.data.prepare import prepare_values
from superstat.errors import InputError
from superstat.fitting.likelihood import log_likelihood, padded, table_of
from superstat.fitting.quadrature import Quadrature, fixed_quadrature
from superstat.fitting.subintervals import log_zero
from superstat.laws.parameters import ends_of, is_traced

_FAR = 5.0
_CHUNK = 2**18
_SIZES = (4 * SHORT_ORDER, 2**16)
_HALVINGS = 1


@dataclass(frozen=True, eq=False)
class _Recorded:
    """Values that were rounded, cut or censored. Their cells end where a law's support does."""

    parts: Parts
    options: DataOptions
    size: int
    _records: dict[Support, CompressedData] = field(default_factory=dict)
    _sums: dict[Support, tuple[Quadrature, np.ndarray]] = field(default_factory=dict)

    def record(self, support: Support) -> CompressedData:
        if support not in self._records:
            reading = replace(
                self.options.checked(support, support.start), check=partial(_within, support)
            )
            self._records[support] = prepare_values(self.parts, reading).record.for_result(
                is_dependent=False
            )
        return self._records[support]

    def short(self, support: Support) -> tuple[Quadrature, np.ndarray]:
        if support not in self._sums:
            record = self.record(support)
            groups = [_shortened(record, group, self.size) for group in record.groups]
            self._sums[support] = padded(*_sum(record, groups, _HALVINGS))
        return self._sums[support]

    def fine(self, support: Support) -> tuple[Quadrature, np.ndarray]:
        record = self.record(support)
        return _sum(record, list(record.groups), _HALVINGS + 2)


def _within(support: Support, column: np.ndarray, used: np.ndarray) -> None:
    if np.any(outside := used & ((column < support.low) | (column > support.high))):
        raise InputError(
            f"The law gives values from {support.low:g} to {support.high:g}, but "
            f"values[{outside.argmax()}] is {column[outside.argmax()]:.12g}. Set xmin or xmax."
        )


def _shortened(record: CompressedData, group: Group, size: int) -> Group:
    if len(group.nodes) <= size:
        return group
    nodes, counts = _short_rule(record.axis, group.nodes, group.counts, size)
    return replace(group, nodes=nodes, weights=counts[None])


def _sum(
    record: CompressedData, groups: list[Group], halvings: int
) -> tuple[Quadrature, np.ndarray]:
    table = table_of(record, groups)
    return fixed_quadrature(record, table.intervals, halvings), table.counts


def _short_rule(
    axis: BinScale, nodes: np.ndarray, weights: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    return short_rule(
        axis, nodes, weights, np.ptp(axis.position(nodes)) / (size // SHORT_ORDER - 3)
    )


@dataclass(frozen=True, eq=False)
class Summary:
    """Σ weights·g(nodes) is the sum of g over the values that are kept, for any smooth g.

    Attributes:
        missing: How many values were NaN or a code, and left out.
    """

    nodes: np.ndarray
    weights: np.ndarray
    count: int
    missing: int
    _values: np.ndarray | _Recorded = field(repr=False)

    def __repr__(self) -> str:
        left_out = f" ({self.missing:,} missing ones left out)" if self.missing else ""
        return f"Summary of {self.count:,} values{left_out} in {len(self.nodes)} weighted nodes"

    def log_likelihood(self, law: Distribution) -> Array:
        """Of all the values, as independent ones. Give it to `numpyro.factor`."""
        if isinstance(self._values, _Recorded):
            return log_likelihood(partial(self._masked, law), *self._values.short(_support(law)))
        return (self.weights * _log_prob(law, self.nodes)).sum()

    def error(self, law: Distribution) -> float:
        """How far `log_likelihood(law)` lies from a far longer sum, or from that over all values.

        Both are taken in float64, as float32 has too few digits for so long a sum.
        """
        with jax.enable_x64(True):
            if isinstance(self._values, _Recorded):
                fine = log_likelihood(partial(self._masked, law), *self._values.fine(_support(law)))
                return float(abs(self.log_likelihood(law) - fine))
            parts = (self._values[at : at + _CHUNK] for at in range(0, self.count, _CHUNK))
            exact = sum(np.asarray(law.log_prob(part), float).sum() for part in parts)
            return float(abs(self.weights @ np.asarray(_log_prob(law, self.nodes), float) - exact))

    def _masked(self, law: Distribution, points: np.ndarray) -> Array:
        """An end of the support may depend on the parameters, and a far tail may overflow."""
        if law.support.is_discrete:
            return _log_prob(law, points)
        usual = np.quantile(self.nodes, 0.5, weights=self.weights, method="inverted_cdf")
        places = jnp.asarray(points)
        inside = law.support(places) & jnp.isfinite(places)
        trial = law.log_prob(jnp.where(inside, places, usual))
        inside &= trial > -((-log_zero(trial)) ** 0.5)  # Beyond that, the gradient overflows.
        logs = law.log_prob(jnp.where(inside, places, usual))
        return logs + jnp.where(inside, 0.0, log_zero(logs))


def _support(law: Distribution) -> Support:
    low, high = (None if is_traced(end) else end for end in ends_of(law.support))
    return Support(
        -np.inf if low is None else float(low),
        np.inf if high is None else float(high),
        bool(law.support.is_discrete),
    )


def _log_prob(law: Distribution, nodes: np.ndarray) -> Array:
    if not law.support.is_discrete or np.array_equal(nodes, np.rint(nodes)):
        return law.log_prob(nodes)
    if not hasattr(law, "smooth_log_prob"):
        raise InputError(
            f"{type(law).__name__} needs whole numbers, and the nodes of these counts are not. For "
            "many different counts, give summarise a larger size. For cuts or censoring, use an "
            "ss.Superstatistics with ss.local.Poisson()."
        )
    return law.smooth_log_prob(nodes)


def summarise(
    values: ArrayLike,
    size: int = 256,
    missing: MissingArgument = None,
    *,
    xmin: float | None = None,
    xmax: float | None = None,
    resolution: float | str | None = None,
    rounding: str | None = None,
    censored: ArrayLike | None = None,
    floor: float | str | None = None,
    ceiling: float | str | None = None,
) -> Summary:
    """Values as `size` weighted nodes, so that any data give a model the same compiled program.

    Up to `size` distinct values are kept exactly. The other arguments are those of `ss.fit`. With
    none of those after `missing`, the values are taken as exact. With any, their step is looked for
    unless `resolution` gives it, and the `rounding` is "nearest" unless given.
    """
    if isinstance(size, bool) or not isinstance(size, int) or not _SIZES[0] <= size <= _SIZES[1]:
        raise InputError(f"size must be a whole number from {_SIZES[0]} to {_SIZES[1]}: {size!r}.")
    if all(x is None for x in (xmin, xmax, resolution, rounding, censored, floor, ceiling)):
        column = Missing.of(missing).applied(as_column(values))
        present = column[~np.isnan(column)]
        if not len(present):
            raise InputError("There is nothing to summarise: the values are empty, or all missing.")
        nodes = _padded_nodes(*_nodes(present, size), size)
        return Summary(*nodes, len(present), len(column) - len(present), present)

    step = "auto" if resolution is None else resolution
    options = DataOptions(
        xmin, xmax, step, rounding or "auto", False, missing, floor, ceiling, False
    )
    recorded, column = _Recorded(parts_of(values, censored), options, size), as_column(values)
    least = np.min(column, where=column >= (-np.inf if xmin is None else xmin), initial=np.inf)
    record = recorded.record(Support(0.0 if least >= 0 else -np.inf, np.inf, False))
    order = np.argsort(record.nodes)
    nodes = record.nodes[order], record.counts[order]
    nodes = nodes if len(order) <= size else _short_rule(record.axis, *nodes, size)
    return Summary(
        *_padded_nodes(*nodes, size), record.count, len(column) - record.offered, recorded
    )


def _nodes(values: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    if len(np.unique(thinned(values, 2 * size))) <= size:
        nodes, counts = np.unique(values, return_counts=True)
        if len(nodes) <= size:
            return nodes, counts.astype(float)
    # A law is smooth in the log of the distance from 0, or else from a peak far away from it.
    centre, spread = middle(values)
    axis = BinScale.of(values, None if values.min() < 0 or centre > _FAR * spread else 0.0)
    nodes, [weights] = BinMoments.of(values, np.zeros(len(values), np.int8), 1, axis).nodes(axis)
    return (nodes, weights) if len(nodes) <= size else _short_rule(axis, nodes, weights, size)


def _padded_nodes(
    nodes: np.ndarray, weights: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    filling = size - len(nodes)
    return np.append(nodes, np.full(filling, nodes[weights.argmax()])), np.pad(
        weights, (0, filling)
    )
