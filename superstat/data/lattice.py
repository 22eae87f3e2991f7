"""Finding the step that values were rounded to, from the values alone."""

import math
from typing import NamedTuple

import numpy as np

_SAMPLE = 4096
# How far off a lattice a value may lie, in steps. Float32 leaves noise such as 680.70001.
_NOISE = 0.01
_FINEST = 1e-10  # Of the values' size.
_CHANCE = 1e-5  # That continuous values pass for a lattice.
_COMMON, _MOST = 0.9, 0.97
_BREAK, _PROBES = 10, 32
_QUARTERS = np.array([0.25, 0.75])


class RoundingGrid(NamedTuple):
    """The points offset + k·step. A value within `slack` of one is that point."""

    step: float
    offset: float = 0.0
    slack: float = 0.0

    def nearest(self, values: np.ndarray) -> np.ndarray:
        return self.offset + self.step * np.rint((values - self.offset) / self.step)

    def holds(self, values: np.ndarray) -> np.ndarray:
        return abs(values - self.nearest(values)) <= self.slack

    def snap(self, values: np.ndarray) -> np.ndarray:
        """The values without their noise. Strays stay where they are."""
        nearest = self.nearest(values)
        return np.where(abs(values - nearest) <= self.slack, nearest, values)


def thinned(values: np.ndarray, size: int = _SAMPLE) -> np.ndarray:
    """At most `size` of the values, from all along them, and in step with no period of theirs."""
    return values if len(values) <= size else values[thinned_places(len(values), size)]


def thinned_places(count: int, size: int = _SAMPLE) -> np.ndarray:
    if count <= size:
        return np.arange(count)
    return ((np.arange(size) + np.arange(size) * 0.6180339887 % 1) * (count / size)).astype(np.intp)


def find_rounding_grid(
    values: np.ndarray, strays: bool = True, least: float = 0.0
) -> RoundingGrid | None:
    """The coarsest lattice of finite `values`. With `strays`, 3% of them may lie off it.

    Steps far below `least` need not be looked for.
    """
    sample = thinned(values)
    distinct, counts = np.unique(sample, return_counts=True)
    if len(distinct) < 3 < len(values) - len(sample):
        distinct, counts = np.unique(sample := values, return_counts=True)
    if len(distinct) < 2:
        return None
    decimal = _decimal_step(distinct)
    found = [_from_gaps(distinct, decimal, least), _from_decimals(distinct, decimal)]
    if strays and len(distinct) < len(sample):
        order = np.argsort(-counts, kind="stable")
        common = order[
            : max(np.searchsorted(np.cumsum(counts[order]), _COMMON * len(sample)) + 1, 3)
        ]
        if len(common) >= 3 and counts[common].mean() >= 2:
            frequent = distinct[np.sort(common)]
            coarse = _from_gaps(frequent, _decimal_step(frequent), least)
            if coarse and coarse.holds(sample).mean() >= _MOST:
                found.append(coarse)
    # Of equal steps the first wins, as it was fitted to the most values.
    best = None
    for lattice in filter(None, found):
        best = lattice if best is None or lattice.step > 1.5 * best.step else best
    return best


def quartiles(rising: np.ndarray) -> np.ndarray:
    return np.interp(_QUARTERS * (len(rising) - 1), np.arange(len(rising)), rising)


def _finest(distinct: np.ndarray) -> float:
    return _FINEST * float(quartiles(np.sort(abs(distinct)))[1]) / 100


def _decimal_step(distinct: np.ndarray) -> float:
    """The largest power of ten of which all are multiples, or 0."""
    spread = np.diff(quartiles(distinct))[0]
    # A few values could come within the usual noise of a multiple by chance.
    noise = min(_NOISE, _CHANCE ** (1 / len(distinct)) / 20)
    finest = max(_FINEST * spread, _finest(distinct))
    probe = float(distinct[len(distinct) // 3])  # It rules out most steps at little cost.
    for power in range(math.ceil(math.log10(spread)), -308, -1):
        step = 10.0**power
        if step < finest:
            break
        if abs(math.remainder(probe / step, 1)) > noise + 1e-15 * abs(probe / step):
            continue
        multiples = distinct / step
        if np.all(abs(multiples - np.rint(multiples)) <= noise + 1e-15 * abs(multiples)):
            return step
    return 0.0


def _from_decimals(distinct: np.ndarray, decimal: float) -> RoundingGrid | None:
    multiples = np.rint(distinct / decimal) if decimal else None
    if multiples is None:
        return None
    multiples = multiples[abs(multiples) < 2**53].astype(np.int64)
    factor = int(np.gcd.reduce(np.diff(multiples), initial=0))
    # All of a few values may be even, say, by chance.
    if factor < 2 or (len(multiples) - 1) * math.log(factor) < -math.log(_CHANCE):
        return RoundingGrid(decimal, 0.0, _NOISE * decimal)
    return RoundingGrid(factor * decimal, multiples[0] % factor * decimal, _NOISE * decimal)


def _from_gaps(distinct: np.ndarray, decimal: float, least: float) -> RoundingGrid | None:
    """For any step, such as 1/60 or a knot in m/s, as long as some values are one step apart."""
    gaps = np.sort(np.diff(distinct))
    # Gaps between noisy copies of one value are far smaller than any step.
    firsts = gaps[np.append(True, gaps[1:] > _BREAK * gaps[:-1])]
    for first in firsts[firsts > max(_finest(distinct), least / 2)][::-1]:
        start, stop = gaps.searchsorted([first, 1.5 * first])
        step = gaps[start:stop].mean()
        # The shortest gaps rule out most steps at little cost.
        multiples, wobble = gaps[start:][:_PROBES] / step, 3 * _slack(step, decimal) / step
        is_possible = (abs(multiples - multiples.round()) <= wobble * (1 + multiples)).all()
        if is_possible and (lattice := _fitted(distinct, step, decimal)):
            return lattice
    return None


def may_have_step(samples: np.ndarray, least: float) -> np.ndarray:
    """For each row, a quick test that any lattice passes whose step is at least `least`."""
    gaps = np.sort(np.diff(np.sort(samples), prepend=np.nan))[:, :-1]
    before = np.concatenate([np.zeros((len(gaps), 1)), gaps[:, :-1]], axis=1)
    # As in `_from_gaps`. Strays may fill that break, but are allowed only among many ties.
    has_break = ((gaps > least / 2) & (gaps > _BREAK * before)).any(axis=1)
    return has_break | ((gaps == 0).mean(axis=1) > 0.25)


def _slack(step: float, decimal: float) -> float:
    """Steps that were written to fewer decimals than they have wobble by half the last one."""
    return max(_NOISE * step, 0.65 * decimal if 4 * decimal < step else 0.0)


def _fitted(distinct: np.ndarray, step: float, decimal: float) -> RoundingGrid | None:
    gaps = np.diff(distinct)
    if gaps.max() > 1e13 * step:
        return None
    # Each estimate is good enough to count the steps in longer gaps, which give a better one.
    reach = 2.5
    while reach < 4 * gaps.max() / step:
        near = gaps[gaps < reach * step]
        step, reach = near.sum() / max(np.rint(near / step).sum(), 1), 4 * reach
    index = np.append(0, np.cumsum(np.rint(gaps / step)))
    points = 1 + np.count_nonzero(index[1:] > index[:-1])
    if points < 2:
        return None
    centred = index - index.mean()
    step = np.sum(centred * (distinct - distinct.mean())) / np.sum(centred**2)
    slack = _slack(step, decimal)
    misses = distinct - step * index
    miss = max(np.ptp(misses) / step, 1e-12)
    evidence = (points - 2) * -math.log(miss) - math.log(len(distinct))
    if np.ptp(misses) > 2 * slack or evidence < -math.log(_CHANCE):
        return None
    return _plainest(distinct, index, step, slack)


def _plainest(distinct: np.ndarray, index: np.ndarray, step: float, slack: float) -> RoundingGrid:
    """With as few digits as will do, and through 0 if that will do."""
    whole = index + np.rint(distinct[0] / step)
    for steps, guess in [(whole, whole @ distinct / (whole @ whole)), (index, step)]:
        for digits in range(1, 18):
            plain = float(f"{guess:.{digits}g}")
            misses = distinct - plain * steps
            offset = 0.0 if steps is whole else (misses.max() + misses.min()) / 2
            allowed = min(slack, 3 * np.ptp(distinct - step * index) + 1e-9 * step)
            if abs(misses - offset).max() <= allowed:
                return RoundingGrid(plain, offset % plain, float(slack))
    return RoundingGrid(float(step), float(np.mean(distinct - step * index) % step), float(slack))
