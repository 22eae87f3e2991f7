"""Numbers that stand for "no value", such as −999, told from true extremes.

The evidence is a ratio: the chance that someone would pick these digits for a code, over the chance
that the tail of the other values would put its next value exactly there. True values reach a ratio
of R less than once in R data sets, however heavy their tail.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

from superstat.data.lattice import find_rounding_grid, thinned
from superstat.data.recording import significant_digits
from superstat.data.tally import Tally

_FEWEST_VALUES, _FEWEST_DISTINCT = 10, 3
_OUTERMOST = 8  # Each is judged by the values inside it, so that codes cannot hide each other.
_TAIL = 20  # Values from which a tail is continued.
_STEEPEST = 6.0  # No tail is trusted to fall faster than this power, unless it ends at 0.
_CONVINCING = 100.0
_LEAP = 3.0  # Times any other change.
_HEAP, _TIMES_NEIGHBOURS = 5, 4
# Chances of a gap: for a heap with any digits, for a repeated round number, and for any value.
_WIDE, _WIDE_IF_ROUND, _ABSURD = 1e-5, 1e-3, 1e-7
# Chances that a code has given digits.
_NINES, _TYPICAL, _ODD, _ROUND = 0.05, 0.005, 0.001, 0.0005
_WORD_ENDS = {str(2**bits - less) for bits in (15, 16, 31, 32) for less in (0, 1, 2)}


def likely_code(
    values: np.ndarray, low: float = -math.inf, high: float = math.inf, true: Sequence[float] = ()
) -> float | None:
    """A value that stands further apart from the others than data would, as `values` has it.

    Args:
        low, high: Values beyond these will be cut off, so they are not named.
        true: Values that are known to be no codes, such as the limits of an instrument.
    """
    return next(iter(likely_codes(Tally.of(values), low, high, true, spikes(values))), None)


@np.errstate(over="ignore", invalid="ignore")  # The greatest float is a code too.
def likely_codes(
    tally: Tally,
    low: float = -math.inf,
    high: float = math.inf,
    true: Sequence[float] = (),
    suspects: Sequence[float] = (),
) -> list[float]:
    """All of them, and those of the `suspects` that would not be cut off and are not true."""
    if tally.counts.sum() < _FEWEST_VALUES or len(tally.values) <= _FEWEST_DISTINCT:
        return []
    found = [
        *_apart(tally.mirrored(), -1),
        *_apart(tally, 1),
        *_heaps(tally),
        *_lone_negative(tally),
        *suspects,
    ]
    codes = marked(np.array(list(dict.fromkeys(found))), true)
    return codes[(codes >= low) & (codes <= high)].tolist()


def spikes(levels: np.ndarray) -> list[float]:
    """A code within the range of a wandering series shows by the leap to it, and the leap back."""
    levels = levels[np.isfinite(levels)]
    leaps = abs(np.diff(levels))
    if len(leaps) < _TAIL:
        return []
    if np.median(thinned(leaps)) > np.ptp(np.quantile(thinned(levels), [0.25, 0.75])) / 5:
        return []
    found = []
    for value in levels[leaps.argmax() :][:2].tolist():
        touches = (levels[1:] == value) | (levels[:-1] == value)
        is_wild = leaps > _LEAP * leaps[~touches].max(initial=0)
        is_inside = np.any(levels > value) and np.any(levels < value)
        if is_inside and _appeal(value) >= _TYPICAL and np.count_nonzero(is_wild) > 1:
            found.append(value)
    return found


def marked(values: np.ndarray, codes: Sequence[float]) -> np.ndarray:
    """With NaN for each code, even where float32 has blurred it."""
    for code in codes:
        values = np.where(abs(values - code) <= 2e-7 * abs(code), np.nan, values)
    return values


def as_written(value: float) -> str:
    """Without the noise of float32: −999.9 for −999.9000244140625."""
    is_single = abs(value) < 3.5e38 and float(np.float32(min(abs(value), 3.4028235e38))) == abs(
        value
    )
    is_whole = value == round(value) and abs(value) < 1e12
    return f"{float(str(np.float32(value))) if is_single and not is_whole else value:.12g}"


def _digits(value: float) -> str:
    return re.sub(r"e.*|\D", "", as_written(value)).strip("0")


def _appeal(value: float) -> float:
    """The chance that a code has these digits, or 0 if there is nothing special about them."""
    if len(set(digits := _digits(value))) > 3 and digits not in _WORD_ENDS:
        return 0.0
    if re.fullmatch(r"9{2,}", digits) or value in (-1, -9):
        return _NINES
    if re.fullmatch(r"7{3,}|8{3,}", digits) or digits in _WORD_ENDS or value in (-128, 255):
        return _TYPICAL
    is_repeated = re.fullmatch(r"(\d)\1{2,}", digits) and value == round(value)
    if is_repeated or abs(value) in (77, 88) or re.fullmatch(r"\d9{3,}|9{3,}\d", digits):
        return _ODD
    return _ROUND if len(digits) <= 1 else 0.0


def _apart(tally: Tally, side: int) -> list[float]:
    """The codes among the largest values. The tally is of `side` times the true ones."""
    length, origin = len(tally.values), tally.quantile(0.25)
    places = range(length - 1, max(length - 1 - _OUTERMOST, _FEWEST_DISTINCT - 1), -1)
    return [side * float(tally.values[at]) for at in places if _is_code(tally, at, side, origin)]


def _is_code(tally: Tally, at: int, side: int, origin: float) -> bool:
    value, count, rest = float(tally.values[at]), int(tally.counts[at]), tally.take(slice(at))
    edge, further = float(rest.values[-1]), tally.values[at + 1 :]
    appeal, gap = _appeal(side * value), value - edge
    is_remote = gap > edge - rest.values[0]
    # The other values have one sign, and any further out look like codes too.
    is_lone_sign = side < 0 and edge <= 0 < value and all(map(_appeal, -further))
    if not (appeal or count >= _HEAP or is_remote):
        return False
    if side < 0 and value <= 0 and not is_remote and (appeal < _TYPICAL or value > -1):
        return False  # Between 0 and the other values: dry days, or half a limit of detection.
    if rest.counts[-_TAIL:].sum() < _FEWEST_VALUES // 2:
        return False

    beside = rest.take(slice(-2 * _TAIL, None))
    # Where all values come many times, as in a table of slow readings, copies count for less.
    usual = min(float(beside.counts[-5:].mean()), 2.0 * beside.counts[-1])
    cell, coarser = _cell(value, beside.values), _cell_of_digits(value, rest.values)
    copies = max(count / usual / max(coarser / cell, 1.0), 1.0)
    cell = max(cell, coarser)
    steepest = math.inf if is_lone_sign else _STEEPEST
    chance, hazard = _gap_chance(rest, origin, value, cell, copies, steepest)
    if chance < _ABSURD and _ABSURD * gap > edge - rest.values[0]:
        return True
    # A series that jumps to a new level has several heaps there, side by side.
    is_alone = not len(further) or further[0] - value > gap / 10
    is_heap = count >= _HEAP and (copies >= _TIMES_NEIGHBOURS or is_remote)
    # A few distinct counts say little of their tail, but they do show their own range.
    is_far_off = gap > 10 * (edge - rest.values[0])
    if (is_heap and is_alone and chance < _WIDE) or (is_far_off and is_lone_sign and appeal):
        return True
    if value == 0:
        return is_remote and count > 1 and chance < _WIDE
    # A true flood may be an estimate, and a true limit is often round.
    is_plain = appeal == _ROUND or side * value in (-1, -9)
    if is_plain and not (is_lone_sign or (copies >= 2 and chance < _WIDE_IF_ROUND)):
        return False
    exactly_there = chance * min(hazard * cell * (copies + len(further)), 1.0)
    again = min(max(cell / gap, 0.1), 1.0) ** (min(copies, _HEAP) - 1)
    return appeal > _CONVINCING * exactly_there * again


def _gap_chance(
    rest: Tally, origin: float, value: float, cell: float, copies: float, steepest: float
) -> tuple[float, float]:
    """The chance that the next of so many values lies at least so far out, and its hazard there.

    The tail is a power law, averaged over the exponents that its own spacings allow.
    """
    length = len(rest.values)
    taken = np.searchsorted(np.cumsum(rest.counts[: -_TAIL - 1 : -1]), _TAIL) + 1
    start = max(length - 1 - int(taken), length // 2)
    origin = min(origin, rest.values[start - 1])
    distances, counts = rest.values[start:] - origin, rest.counts[start + 1 :]
    size = min(int(counts.sum()), _TAIL)
    spacing = np.average(np.log(distances[1:]) - np.log(distances[0]), weights=counts)
    total = size * max(float(spacing), 1 / steepest, 1e-12)
    # If the copies were values that had been capped, the others would be that much closer together.
    total += (copies - 1) * math.log(distances[-1] / distances[0])
    # On a lattice, the very next point is no gap at all.
    step = min(cell, distances[-1])
    beyond = max(math.log(value - origin) - math.log(distances[-1] + step), 0.0)
    return (1 + copies * beyond / total) ** -size, size / (total + beyond) / (value - origin)


def _cell(value: float, others: np.ndarray) -> float:
    """The width of the true values that would be written as `value`, by the others' precision."""
    widest = float(np.diff(others).min())
    if value:
        last = math.floor(math.log10(abs(value))) + 1 - len(_digits(value))
        for step in 10.0 ** np.arange(last, max(last - 6, -300), -1):
            multiples = others[abs(others) > step / 2] / step
            share = np.sum(abs(multiples - np.rint(multiples)) < 1e-3) / len(others)
            # A few values may have been rounded more coarsely than all of the others.
            unseen = 0.05 / len(others) if step <= np.ptp(others) else 0.0
            widest = max(widest, float(step * (share + unseen)))
    return widest


def _cell_of_digits(value: float, values: np.ndarray) -> float:
    """Where all the values have few significant digits, large ones have wide cells."""
    sample = thinned(values, 256)
    digits = significant_digits(sample, find_rounding_grid(sample, strays=False)) if value else None
    if not digits or len(_digits(value)) > digits:
        return 0.0
    return 10.0 ** (math.floor(math.log10(abs(value))) + 1 - digits)


def _heaps(tally: Tally) -> list[float]:
    """Values anywhere that have the digits of a code, and far more copies than their neighbours."""
    if not len(places := np.flatnonzero(tally.counts >= _HEAP)):
        return []
    places = places[tally.counts[places] > _TIMES_NEIGHBOURS * tally.most_beside(places)]
    commonest = tally.values[places[np.argsort(-tally.counts[places])][:1000]].tolist()
    return [value for value in commonest if _appeal(value) >= _TYPICAL and value not in (-1, -9)]


def _lone_negative(tally: Tally) -> list[float]:
    """The only value with its sign. Among whole numbers that start at 0, −1 leaves no gap."""
    values, counts = tally
    if values[0] >= 0 or values[1] < 0:
        return []
    if values[0] != -1:
        is_apart = -values[0] > 3 * (values[3] - values[1]) / 2 and values[0] == round(values[0])
        return [float(values[0])] if is_apart and counts[0] >= 2 * _HEAP else []
    count, zeros = int(counts[0]), int(counts[1]) if values[1] == 0 else 0
    is_heap = count >= _HEAP and count > 2 * zeros + zeros**0.5
    # A law that merely reaches −1 would fade there, or be as short on its other side.
    beyond_mirror = counts[values > 2 * tally.quantile(0.5) + 1].sum()
    is_cliff = count >= 2 * _HEAP or zeros >= max(10 * count + _TAIL, counts.max() / 5)
    return [-1.0] if is_heap or (is_cliff and beyond_mirror >= _TAIL) else []
