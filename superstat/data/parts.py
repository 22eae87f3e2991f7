"""Rows in parts, which lie in memory, on disk or on a Dask cluster, and are never gathered."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, Self

import numpy as np

from superstat.data.columns import is_table, require_same_rows
from superstat.data.lattice import thinned, thinned_places
from superstat.errors import InputError

_FAN_IN = 8


class Rows(NamedTuple):
    """Values, and what is known of each. The user's own arrays are replaced as they are checked."""

    values: Any
    sides: Any = None  # Of censoring.
    batches: Any = None  # Or, at first, the labels of clusters.
    sources: Any = None  # The places of their recordings.

    def take(self, chosen: Any) -> "Rows":
        return Rows(*(None if array is None else array[chosen] for array in self))

    def joined(self, other: "Rows") -> "Rows":
        return Rows(
            *(a if a is None else np.append(a, b) for a, b in zip(self, other, strict=True))
        )


@dataclass(frozen=True)
class Parts:
    """In memory. Each function takes a part, and then that part's entry of each of `each`."""

    items: Sequence[Any]

    def _applied(self, function: Callable, item: Any) -> Any:
        return function(item)

    def _folded(self, merge: Callable) -> Any:
        return reduce(merge, self.items)

    def mapped(self, function: Callable, *each: Iterable) -> Self:
        entries = zip(self.items, *each, strict=True)
        return type(self)([self._applied(partial(_call, function, own), x) for x, *own in entries])

    def reduced(self, function: Callable, merge: Callable, *each: Iterable) -> Any:
        """`merge` takes the results of two neighbouring stretches, in their order."""
        return self.mapped(function, *each)._folded(merge)


def _call(function: Callable, own: list, part: Any) -> Any:
    return function(part, *own)


class Streamed(Parts):
    """Each item is a function that loads its part, so that only one is in memory at a time."""

    def _applied(self, function: Callable, item: Any) -> Any:
        return lambda: function(item())

    def _folded(self, merge: Callable) -> Any:
        return reduce(merge, (item() for item in self.items))


@dataclass(frozen=True)
class _Sealed:
    """Dask sends plain containers by msgpack, which turns named tuples into bare ones."""

    content: Any


class _Distributed(Parts):
    """Each item is a `dask.delayed`. Dask computes again what a lost worker held."""

    def _applied(self, function: Callable, item: Any) -> Any:
        return _task(lambda part: function(part.content))(item)

    def _folded(self, merge: Callable) -> Any:
        items, fold = self.items, _task(lambda *parts: reduce(merge, (x.content for x in parts)))
        while len(items) > 1:
            items = [fold(*items[at : at + _FAN_IN]) for at in range(0, len(items), _FAN_IN)]
        return items[0].compute().content


def _task(function: Callable) -> Callable:
    from dask import delayed

    def summarise(*parts: Any) -> _Sealed:
        return _Sealed(function(*parts))

    return delayed(summarise, pure=False)


def parts_of(values: Any, censored: Any = None, cluster: Any = None) -> Parts:
    """Of `Rows`, as the user gave them."""
    if isinstance(values, Parts):
        return values
    if not hasattr(values, "to_delayed") or is_table(values):
        require_same_rows(values, censored=censored, cluster=cluster)
        return Parts([Rows(values, censored, cluster)])
    given = {"values": values, "sides": censored, "batches": cluster}
    given = {name: column for name, column in given.items() if column is not None}
    if not hasattr(values, "chunks"):
        if not all(
            hasattr(column, "to_frame") and hasattr(column, "dask") for column in given.values()
        ):
            raise InputError("With a Dask column, censored and cluster must be from its table too.")
        frames = values.to_frame("values").assign(**given).to_delayed()
        return _Distributed(list(map(_task(lambda frame: Rows(**dict(frame.items()))), frames)))
    if values.ndim != 1:
        raise InputError(
            f"values must be one column, but its shape is {values.shape}. Pick one, as in "
            "values[:, 0], or pool them all with values.ravel()."
        )
    blocks = [_chunked_like(values, column).to_delayed() for column in given.values()]
    names = list(given)
    make = _task(lambda *arrays: Rows(**dict(zip(names, arrays, strict=True))))
    return _Distributed([make(*arrays) for arrays in zip(*blocks, strict=True)])


def _chunked_like(values: Any, column: Any) -> Any:
    import dask.array

    column = dask.array.asanyarray(column)
    if column.shape == values.shape and not np.isnan(values.shape[0]):
        return column.rechunk(values.chunks)
    if np.isnan([column.size, values.size]).all() and column.numblocks == values.numblocks:
        return column
    raise InputError(
        f"censored and cluster need the shape of the values, {values.shape}, not {column.shape}."
    )


@dataclass(frozen=True)
class Column:
    """Checked rows, in parts whose lengths are known."""

    parts: Parts
    lengths: Sequence[int]

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        return cls(Parts([Rows(values)]), [len(values)])

    def __len__(self) -> int:
        return sum(self.lengths)

    @property
    def firsts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    def mapped(self, function: Callable, *each: Iterable) -> "Column":
        return Column(self.parts.mapped(function, *each), self.lengths)

    def reduced(self, function: Callable, merge: Callable) -> Any:
        return self.parts.reduced(function, merge)

    def take(self, *wanted: np.ndarray) -> list[Rows]:
        """The rows at each array of places, in one pass."""
        if type(self.parts) is Parts and len(self.lengths) == 1:
            return [self.parts.items[0].take(places) for places in wanted]
        places, inverse = np.unique(np.concatenate(wanted), return_inverse=True)
        by_part = np.split(places, np.searchsorted(places, self.firsts[1:]))
        own = [part - first for part, first in zip(by_part, self.firsts, strict=True)]
        found = self.parts.reduced(Rows.take, Rows.joined, own)
        ends = np.cumsum([len(each) for each in wanted])[:-1]
        return [found.take(chosen) for chosen in np.split(inverse, ends)]

    @cached_property
    def ordered_sample(self) -> Rows:
        """Some thousands of rows, from all along the column."""
        return self.take(thinned_places(len(self)))[0]

    @cached_property
    def sample(self) -> Rows:
        """The same, with some of the other values where nearly all have one of two."""
        sample = self.ordered_sample
        if len(sample.values) == len(self) or len(common := np.unique(sample.values)) > 2:
            return sample
        size = len(sample.values) // 4

        def rare(rows: Rows) -> Rows:
            return rows.take(thinned(np.flatnonzero(~np.isin(rows.values, common)), size))

        others = self.reduced(rare, lambda first, second: rare(first.joined(second)))
        return sample.take(slice(len(others.values), None)).joined(others)
