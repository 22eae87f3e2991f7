"""Numbers that stand for "no value", such as −999."""

import re

import numpy as np

_KNOWN = re.compile(
    r"-?9{2,}(\.9+)?|-9(\.9+)?|-?[67]999|-?8888|-?3276[78]|65535|-?[1-9](\.\d+)?e\+[2-9]\d"
)
_FEWEST = 5


def likely_code(values: np.ndarray) -> float | None:
    """A value that is far more apart from the others, or far commoner, than data would make it."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) < _FEWEST:
        return None
    for at, rest in [(0, distinct[1:]), (-1, distinct[-2::-1])]:
        value, gap, is_known = distinct[at], abs(rest[0] - distinct[at]), _is_known(distinct[at])
        is_far = gap > abs(rest[len(rest) // 2] - rest[0])
        if is_known and is_far and (counts[at] > 1 or abs(value) > 100):
            return float(value)
        # Heavy tails leave wide gaps too, but not with many copies of the value beyond.
        is_apart = gap > 3 * abs(rest[min(3, len(rest) - 1)] - rest[0])
        if counts[at] >= _FEWEST and is_apart and (is_known or value < 0):
            return float(value)
    for at in np.flatnonzero(counts >= _FEWEST)[np.argsort(-counts[counts >= _FEWEST])][:1000]:
        beside = np.append(counts[max(at - 3, 0) : at], counts[at + 1 : at + 4])
        if _is_known(distinct[at]) and counts[at] > 10 * beside.max():
            return float(distinct[at])
    return None


def _is_known(value: float) -> bool:
    return _KNOWN.fullmatch(f"{value:.7g}") is not None


def ends_in_total(values: np.ndarray) -> bool:
    """Whether the last value is the sum of the others, and far larger than any of them."""
    others = values[:-1][np.isfinite(values[:-1])]
    is_apart = len(others) >= 2 * _FEWEST and abs(values[-1]) > 2 * abs(others).max()
    return bool(is_apart and np.isclose(values[-1], others.sum(), rtol=1e-4, atol=0))


def marked(values: np.ndarray, codes: list[float]) -> np.ndarray:
    """With NaN for each code, even where float32 has blurred it."""
    for code in codes:
        values = np.where(np.isclose(values, code, rtol=2e-7, atol=0), np.nan, values)
    return values
