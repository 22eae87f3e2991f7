"""Values whose step of rounding changes along the way, as when an instrument is replaced."""

from functools import partial
from operator import add

import numpy as np

from superstat.data.lattice import (
    RoundingGrid,
    find_rounding_grid,
    may_have_step,
    quartiles,
    thinned,
    thinned_places,
)
from superstat.data.parts import Column, Rows

_STRETCHES = 32
_FEWEST_CHANGES = 40  # Of value, in a run that is to count as having a step of its own.
_COARSE = 1e-3  # Of the values' spread. Changes between finer steps do not matter.


def changing_steps(
    column: Column, overall: RoundingGrid | None
) -> tuple[list[RoundingGrid | None], Column]:
    """The lattices in use. If they are several, each row gets the place of its own as `sources`."""
    lattices, marked = _coarser_in_places(column, overall), column
    if not lattices:
        return [overall], column
    previous = column.take(np.maximum(column.firsts - 1, 0))[0].values
    for number, lattice in enumerate(lattices, 1):
        marked = marked.mapped(
            partial(_marked, number, lattice), previous, _carried(marked, lattice, previous)
        )

    def tallied(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        sizes = np.bincount(rows.sources, minlength=1 + len(lattices))
        return sizes, thinned(rows.values[rows.sources == 0])

    sizes, rest = marked.reduced(
        tallied, lambda a, b: (a[0] + b[0], thinned(np.append(a[1], b[1])))
    )
    if not sizes[1:].any():
        return [overall], column
    # Too few to have a step of their own are strays of their neighbours'.
    is_used = np.append(sizes[0] >= _FEWEST_CHANGES, sizes[1:] > 0)
    found = [find_rounding_grid(rest) if is_used[0] else None, *lattices]
    return [found[i] for i in np.flatnonzero(is_used)], marked.mapped(partial(_renumbered, is_used))


def _coarser_in_places(column: Column, overall: RoundingGrid | None) -> list[RoundingGrid]:
    """Lattices of stretches of the values, coarsest first."""
    low, high = quartiles(np.sort(column.sample.values))
    least = max(_COARSE * (high - low), 1.5 * overall.step if overall else 0.0)
    number = min(max(len(column) // 100, 1), _STRETCHES)
    starts = np.arange(number) * len(column) // number
    places = starts[:, None] + thinned_places(len(column) // number, 1024)
    samples = column.take(places.ravel())[0].values.reshape(places.shape)
    found: list[RoundingGrid] = []
    for sample in samples[may_have_step(samples, least)]:
        lattice = find_rounding_grid(sample, least=least)
        if lattice is None or lattice.step < least:
            continue
        alike = (one for one in found if one.step < 1.02 * lattice.step < 1.05 * one.step)
        if not any(one.holds(sample).mean() > 0.97 for one in alike):
            found.append(lattice)
    return sorted(found, reverse=True)


def _runs(lattice: RoundingGrid, rows: Rows, previous: float) -> tuple[np.ndarray, ...]:
    """Which unmarked rows lie on the lattice, the run of each, and how often each run changes."""
    member = lattice.holds(rows.values) & (rows.sources is None or rows.sources == 0)
    run = np.cumsum(~member, dtype=np.int32)
    changes = member & (np.diff(rows.values, prepend=previous) != 0)
    return member, run, np.bincount(run[changes], minlength=run.max(initial=0) + 1)


def _carried(column: Column, lattice: RoundingGrid, previous: np.ndarray) -> list[tuple[int, int]]:
    """For each part, the changes that its first and last runs have in other parts."""
    before, after = [0], [0]
    if len(column.lengths) > 1:

        def at_ends(rows: Rows, last: float) -> list[np.ndarray]:
            changes = _runs(lattice, rows, last)[2]
            return [np.array([changes[0], changes[-1], len(changes) == 1])]

        ends = column.parts.reduced(at_ends, add, previous)
        for _, last, is_one_run in ends[:-1]:
            before.append(last + is_one_run * before[-1])
        for first, _, is_one_run in ends[:0:-1]:
            after.append(first + is_one_run * after[-1])
    return list(zip(before, after[::-1], strict=True))


def _marked(
    number: int, lattice: RoundingGrid, rows: Rows, previous: float, carried: tuple
) -> Rows:
    """Members of runs that vary enough to be no accident. A dry spell lies on every lattice."""
    member, run, changes = _runs(lattice, rows, previous)
    np.add.at(changes, [0, -1], carried)
    sources = np.int8(0) if rows.sources is None else rows.sources
    is_long = (changes >= _FEWEST_CHANGES)[run]
    return rows._replace(sources=np.where(member & is_long, np.int8(number), sources))


def _renumbered(is_used: np.ndarray, rows: Rows) -> Rows:
    sources = np.maximum(np.cumsum(is_used) - 1, 0).astype(np.int8)[rows.sources]
    if not is_used[0] and len(placed := np.flatnonzero(rows.sources)):
        rest = np.flatnonzero(rows.sources == 0)
        sources[rest] = sources[placed[np.maximum(np.searchsorted(placed, rest) - 1, 0)]]
    return rows._replace(sources=sources)
