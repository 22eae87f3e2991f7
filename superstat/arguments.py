"""Checks on plain arguments."""

from numbers import Integral, Real
from typing import Any

from superstat.errors import InputError


def require_count(name: str, value: Any, least: int = 1, most: int = 2**31 - 1) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")


def require_between(name: str, value: Any, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high:
        raise InputError(f"{name} must be a number above {low} and below {high}, not {value!r}.")


def interval_quantiles(interval: Any) -> list[float]:
    """The levels of the median, and of the lower and the upper end of a central interval."""
    require_between("interval", interval, 0, 1)
    return [0.5, (1 - interval) / 2, (1 + interval) / 2]
