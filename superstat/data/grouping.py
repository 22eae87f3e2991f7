"""Snapped values as groups whose cells have one shape, summed in bins part by part."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from superstat.data.bins import BinMoments, BinScale
from superstat.data.compressed import Group
from superstat.data.parts import Column, Rows
from superstat.data.recording import Recording
from superstat.data.ties import Tie

_VALUES_IN_FETCH = 2**17


class Key(NamedTuple):
    source: int
    side: int
    cell: int


def by_recording(rows: Rows) -> Iterator[tuple[int, int, Rows]]:
    """(source, side of censoring, rows)."""
    if rows.sources is None and rows.sides is None:
        yield from [(0, 0, rows)] * bool(len(rows.values))
        return
    codes = 3 * (0 if rows.sources is None else rows.sources)
    codes = codes + (1 if rows.sides is None else rows.sides + 1)
    present = np.flatnonzero(np.bincount(codes))
    for code in map(int, present):
        yield code // 3, code % 3 - 1, rows.take(codes == code) if len(present) > 1 else rows


@dataclass(frozen=True)
class RoundingIntervals:
    """Attributes:
    ties: By source, those of continuous values, which get a cell of their own.
    """

    recordings: list[Recording]
    ties: dict[int, Tie]
    is_discrete: bool

    def split(self, rows: Rows) -> Iterator[tuple[Key, Rows]]:
        for source, side, own in by_recording(rows):
            if self.recordings[source].digits:
                codes = _decades(own.values, self.recordings[source])
            elif source in self.ties and not side:
                codes = own.values != self.ties[source].value
            else:
                yield Key(source, side, 1), own
                continue
            for code in np.flatnonzero(np.bincount(codes)):
                yield Key(source, side, int(code)), own.take(codes == code)

    def shape(self, key: Key, example: float) -> tuple[np.ndarray, bool]:
        """The gaps to the next possible values, and whether the values were rounded."""
        recording = self.recordings[key.source]
        if self.is_discrete:
            return np.full(2, float(key.side != 0)), False
        if key.source in self.ties and not key.cell:
            return self.ties[key.source].gaps, False
        return recording.gaps(np.array([example]))[0].copy(), recording.lattice is not None


def _decades(values: np.ndarray, recording: Recording) -> np.ndarray:
    codes = np.empty(len(values), np.int32)
    for start in range(0, len(values), 2**18):
        part = slice(start, start + 2**18)
        powers = np.rint(np.log10(recording.gaps(values[part]))) + 400
        codes[part] = 3 * powers[:, 0] + np.sign(powers[:, 1] - powers[:, 0])
    return codes


def merged_by_key(merge: Callable, first: dict, second: dict) -> dict:
    return first | {k: merge(first[k], x) if k in first else x for k, x in second.items()}


def groups_of(
    column: Column, cells: RoundingIntervals, num_batches: int, axis: BinScale
) -> tuple[Group, ...]:
    def summed(rows: Rows) -> dict[Key, tuple[BinMoments, float]]:
        return {
            key: (BinMoments.of(own.values, own.batches, num_batches, axis), own.values[0])
            for key, own in cells.split(rows)
        }

    merge = partial(merged_by_key, lambda first, second: (first[0].merged(second[0]), first[1]))
    found = column.reduced(summed, merge)
    groups = []
    for key, (moments, example) in sorted(found.items()):
        (nodes, weights), (gaps, is_rounded) = moments.nodes(axis), cells.shape(key, example)
        exact = _Exact(column, cells, axis, key, moments)
        groups.append(Group(nodes, weights, key.source, gaps, is_rounded, key.side, exact))
    return tuple(groups)


@dataclass
class _Exact:
    """Gives the distinct values in some bins of a group, with their counts.

    Each fetch is a pass over the column, so it takes the neighbouring bins too.
    """

    column: Column
    cells: RoundingIntervals
    axis: BinScale
    key: Key
    moments: BinMoments
    fetched: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    known: Any = (np.zeros(0), np.zeros(0))

    def __call__(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        unknown = ~np.isin(self.moments.bins, self.fetched)
        bins, counts = self.moments.bins[unknown], self.moments.sums[0, unknown]
        needed = np.flatnonzero(np.isin(bins, wanted))
        if len(needed):
            distances = abs(np.arange(len(bins)) - needed[:, None]).min(axis=0)
            nearest = np.argsort(distances, kind="stable")
            affordable = np.count_nonzero(np.cumsum(counts[nearest]) <= _VALUES_IN_FETCH)
            chosen = np.sort(bins[nearest[: max(affordable, len(needed))]])
            fetch = partial(_values_in, self.cells, self.axis, self.key, chosen)
            self.known = _pooled(self.known, self.column.reduced(fetch, _pooled))
            self.fetched = np.append(self.fetched, chosen)
        inside = np.isin(self.axis.place(self.known[0])[0], wanted)
        return self.known[0][inside], self.known[1][inside]


def _values_in(
    cells: RoundingIntervals, axis: BinScale, key: Key, bins: np.ndarray, rows: Rows
) -> tuple:
    span = axis.at(bins[[0, 0, -1, -1]], np.array([0, 1, 0, 1]))
    margin = 1e-9 * np.ptp(span)
    rows = rows.take((rows.values >= span.min() - margin) & (rows.values <= span.max() + margin))
    rows = rows.take(np.isin(axis.place(rows.values)[0], bins))
    own = dict(cells.split(rows)).get(key, Rows(np.zeros(0)))
    return np.unique(own.values, return_counts=True)


def _pooled(first: tuple, second: tuple) -> tuple[np.ndarray, np.ndarray]:
    distinct, places = np.unique(np.append(first[0], second[0]), return_inverse=True)
    return distinct, np.bincount(places, np.append(first[1], second[1]), len(distinct))
