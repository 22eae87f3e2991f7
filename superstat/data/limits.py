"""Values that were raised to a floor or capped at a ceiling, and so are tied."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from superstat.data.codes import as_written
from superstat.data.first_pass import FirstPass
from superstat.data.lattice import find_rounding_grid
from superstat.data.reading import CheckedOptions
from superstat.data.recording import Recording
from superstat.data.tally import Tally
from superstat.data.ties import many_of
from superstat.errors import InputError

_FEWEST = 5
_NEIGHBOURS = 20
_FALSE_ALARM_RATE, _UNUSUAL = 1e-6, 1e-3
_MARGIN = 1.25  # For the curvature of a law.
_HEAP, _FEWEST_IN_HEAP, _MOST_HEAPS = 10, 20, 3
_GAP = 10.0  # A stretch that would hold so many values is not empty by chance.


class Limit(NamedTuple):
    side: int  # −1 for a floor, and 1 for a ceiling.
    value: float  # That is tied.
    size: int
    at: float  # From where on values are censored. It is `value`, unless that is a stand-in.

    @property
    def name(self) -> str:
        return "floor" if self.side < 0 else "ceiling"

    @property
    def option(self) -> str:
        return f"{self.name}={as_written(self.at)}"

    def describe(self, count: int) -> str:
        cause = "raised to a floor" if self.side < 0 else "capped at a ceiling"
        if self.at != self.value:
            cause = f"put in for those below a limit of detection, {as_written(self.at)}"
        return (
            f"{self.size:,} of the {count:,} values ({self.size / count:.1%}) are exactly "
            f"{as_written(self.value)}, the {'least' if self.side < 0 else 'greatest'} of all, as "
            f"if they had been {cause}."
        )


def tied_limits(tally: Tally, recordings: list[Recording], start: float | None) -> list[Limit]:
    """`start` is that of a local law on a half-line. Ties there are the peak's, and no limit's."""
    if len(tally.values) < 4:
        return []
    found = [limit for side in (-1, 1) if (limit := _tied(tally, recordings, start, side))]
    (low, high), sizes = tally.values[[0, -1]].tolist(), tally.counts[[0, -1]].tolist()
    if found and low == -high and min(sizes) > 1:
        # A scale that ends at plus and minus one number clips both sides.
        return [Limit(-1, low, sizes[0], low), Limit(1, high, sizes[1], high)]
    return found


def refuse_tied_limits(limits: list[Limit], first_pass: FirstPass, reading: CheckedOptions) -> None:
    low, high, _ = reading.support
    # An end is no limit if the user says so, or if true values beyond it were cut off.
    is_open = {
        -1: reading.floor == -np.inf or low <= first_pass.last_below > -np.inf,
        1: reading.ceiling == np.inf or high >= first_pass.first_above < np.inf,
    }
    if not (found := [limit for limit in limits if not is_open[limit.side]]):
        return
    cuts = {-1: "xmin" if reading.xmin > low else "", 1: "xmax" if reading.xmax < high else ""}
    instead = " and ".join(filter(None, (cuts[limit.side] for limit in found)))
    cure = " and ".join(limit.option for limit in found)
    cure += f" in place of {instead}" if instead else ""
    if found[0].value == low:
        other = f"events of another kind, pass xmin={as_written(found[0].at)}"
    else:
        other = "true values, pass " + " and ".join(f'{limit.name}="none"' for limit in found)
    raise InputError(
        f"{' '.join(limit.describe(first_pass.kept) for limit in found)} Taken as they are, "
        f"these ties would bias q. To fit them as censored, pass {cure}. If they are {other}."
    )


def inner_heap(tally: Tally, peak: float | None) -> Limit | None:
    """Ties with values on both sides, as where only some instruments have a limit.

    Heaps at many values are rounding, and one at 0 or at the law's `peak` is judged as a peak.
    """
    values, counts = tally
    if counts.max(initial=0) < _FEWEST_IN_HEAP:
        return None
    beside = tally.most_beside(np.arange(len(counts)))
    below, total = np.cumsum(counts) - counts, int(counts.sum())
    beyond = np.minimum(below, total - below - counts)
    places = np.flatnonzero((counts >= _FEWEST) & (counts > 3 * beside))
    places = places[np.argsort(-counts[places])]
    usual = np.maximum(beside, counts[places[_MOST_HEAPS:]].max(initial=0))
    matters = counts > np.clip(beyond / 2, _FEWEST_IN_HEAP, max(many_of(total), _FEWEST_IN_HEAP))
    is_heap = matters & (counts > _HEAP * usual) & (beyond > 0) & (values != 0) & (values != peak)
    for at in places[is_heap[places]][:1]:
        side = -1 if beyond[at] == below[at] else 1
        return Limit(side, float(values[at]), int(counts[at]), float(values[at]))
    return None


def refuse_inner_heap(heap: Limit | None, count: int) -> None:
    if heap:
        value = as_written(heap.value)
        raise InputError(
            f"{heap.size:,} of the {count:,} values ({heap.size / count:.1%}) are exactly {value}, "
            f"far more than its neighbours. Taken as they are, these ties would bias q. If some "
            f"instruments had a {heap.name} there, pass {heap.option}. If it was put in for "
            f"missing values, pass missing={value}. If they are true, pass drop_stuck=False."
        )


def _tied(
    tally: Tally, recordings: list[Recording], start: float | None, side: int
) -> Limit | None:
    inward = tally if side < 0 else tally.mirrored()
    value, size = -side * float(inward.values[0]), int(inward.counts[0])
    # The least values of a half-line are in its bulk, where a few ties move nothing.
    room = value - start if side < 0 and start is not None else None
    if size < _FEWEST or (room is not None and size <= many_of(tally.counts.sum())):
        return None
    step = max(float(one.gaps(np.array([value])).max()) for one in recordings)
    others = inward.take(slice(1, None))
    # Many ties off the lattice of the other values hide it.
    nearest = others.values[: 2 * _NEIGHBOURS]
    lattice = find_rounding_grid(nearest, False) if len(nearest) > _FEWEST else None
    is_stray = bool(lattice and not lattice.holds(inward.values[:1])[0] and len(recordings) == 1)
    step = max(step, lattice.step if lattice else 0.0)
    gap, beside = float(others.values[0] - inward.values[0]), _Beside.of(others, size, step, room)

    lacking = (gap - 1.01 * step) * beside.density
    stand_in = Limit(side, value, size, _limit_of_detection(value, gap, beside.density, step))
    if lacking > _GAP or (is_stray and room and size > _NEIGHBOURS):
        # Far beyond the others, a heap is a code or a true value. Before them it is a stand-in.
        if room is None or (gap > 3 * room if room else not step):
            return None
        return stand_in
    if room is not None and room <= 1.01 * step:
        return None  # This cell may reach to the start, where a law can be as steep as it likes.
    chance = special.pdtrc(size - 1, 0.0 if is_stray and beside.is_dense else beside.most)
    # Nor would a tail that still had so many values in one cell end with it.
    ends_there = (1 + beside.growth) ** -size if room is None else 1.0
    if chance >= _UNUSUAL or chance * ends_there >= _FALSE_ALARM_RATE:
        return None
    return stand_in if room and lacking > _GAP / 3 else Limit(side, value, size, value)


class _Beside(NamedTuple):
    """The values next to the ties."""

    density: float
    is_dense: bool  # Whether hardly any of their cells is empty.
    most: float  # A generous mean count for one more cell.
    growth: float  # A cautious ratio of one cell's count to that of the one before, up to 1.

    @classmethod
    def of(cls, others: Tally, size: int, step: float, room: float | None) -> "_Beside":
        """From two stretches of one width. `others` rise away from the ties."""
        distances, totals = others.values - others.values[0], np.cumsum(others.counts)

        def reach(count: float) -> float:
            return float(distances[min(int(np.searchsorted(totals, count)), len(totals) - 1)])

        fifth = min(_FEWEST, len(totals)) - 1
        is_dense = bool(distances[fifth] < 2 * fifth * step)
        # Near the start of a law, only a short stretch shows its trend.
        width = max(reach(_NEIGHBOURS), min(reach(size / 2), math.inf if room is None else room))
        width = max(width, 0.0 if is_dense else distances[fifth]) + step
        ends = np.searchsorted(distances, np.array([width, 2 * width]) - step / 2, "right")
        near, both = totals[ends - 1].tolist()
        trend, blur = near / max(both - near, 1), math.exp(1 / math.sqrt(near))
        cells = step / width
        outward = (trend * blur) ** ((1 + cells) / (2 if trend * blur < 1 or room is None else 1))
        most = _MARGIN * near * blur * cells * outward
        # Sparse values may all come several times, as in a resample.
        copies = 0.0 if is_dense else _MARGIN * (near / ends[0] - 1)
        return cls(near / width, is_dense, max(most, copies), min(trend / blur, 1.0) ** cells)


def _limit_of_detection(value: float, gap: float, density: float, step: float) -> float:
    """The plainest number just below the next value; on a lattice, that value itself."""
    least = value + gap
    for digits in range(0 if step or least <= 0 else 12):
        unit = 10.0 ** (math.floor(math.log10(least)) - digits)
        if (least - (plain := unit * math.floor(least / unit))) * density < _GAP / 2:
            return plain
    return least
