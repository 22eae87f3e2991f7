"""Checks on plain arguments."""

from numbers import Integral, Real

from superstat.errors import InputError


def require_count(name: str, value: object, least: int = 1, most: int = 2**31 - 1) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")


def require_seed(seed: int) -> None:
    require_count("seed", seed, least=0, most=2**63 - 1)


def whole_number(name: str, value: object, least: int = 0) -> int:
    """One of any size. Unlike `require_count`, it takes 1e12 and an array of one integer."""
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):
        value = value.item()
    number = int(value) if type(value) is float and value.is_integer() else value
    if type(number) is not int or number < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return number


def require_between(name: str, value: object, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high:
        raise InputError(f"{name} must be a number above {low} and below {high}, not {value!r}.")


def interval_quantiles(interval: float) -> list[float]:
    """The levels of the median, and of the lower and the upper end of a central interval."""
    require_between("interval", interval, 0, 1)
    return [0.5, (1 - interval) / 2, (1 + interval) / 2]
