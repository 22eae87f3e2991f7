"""The keywords by which a user says how values were recorded, and their checks."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from superstat.data.compressed import Support
from superstat.data.missing import Missing, MissingArgument
from superstat.data.reading import CheckedOptions
from superstat.data.recording import ROUNDINGS
from superstat.errors import InputError


@dataclass(frozen=True)
class DataOptions:
    """As `ss.fit` takes them."""

    xmin: float | None = None
    xmax: float | None = None
    resolution: float | str = "auto"
    rounding: str = "auto"
    dependence: bool | str = "auto"
    missing: MissingArgument = None
    floor: float | str | None = None
    ceiling: float | str | None = None
    drop_stuck: bool = True

    def checked(
        self, support: Support, peak: float | None, has_clusters: bool = False
    ) -> CheckedOptions:
        low, high = _limit("xmin", self.xmin, -np.inf), _limit("xmax", self.xmax, np.inf)
        if low >= high:
            raise InputError(f"xmin must lie below xmax, but they are {low:g} and {high:g}.")
        _check_rounding(self.rounding, support.is_discrete)
        if not (isinstance(self.dependence, bool | np.bool_) or _is_auto(self.dependence)):
            raise InputError(f'dependence must be "auto", True or False, not {self.dependence!r}.')
        assumed = None if _is_auto(self.dependence) else bool(self.dependence)
        if has_clusters and assumed is False:
            raise InputError("cluster= allows for dependence, so dependence cannot be False.")
        if not isinstance(self.drop_stuck, bool | np.bool_):
            raise InputError(f"drop_stuck must be True or False, not {self.drop_stuck!r}.")
        floor, ceiling = _censoring_limits(self.floor, self.ceiling, support)
        return CheckedOptions(
            support=support,
            peak=peak,
            xmin=low,
            xmax=high,
            resolution=_step(self.resolution, support.is_discrete),
            rounding=self.rounding,
            dependence=assumed,
            missing=Missing.of(self.missing),
            floor=floor,
            ceiling=ceiling,
            drop_stuck=bool(self.drop_stuck),
        )


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def _is_number(value: object) -> bool:
    value = np.asarray(value).item() if getattr(value, "shape", None) == () else value
    return isinstance(value, Real) and not isinstance(value, bool) and value == value


def _limit(name: str, value: float | None, default: float) -> float:
    if not (value is None or _is_number(value)):
        raise InputError(f"{name} must be a number or None, not {value!r}.")
    return default if value is None else float(value)


def _censoring_limits(
    floor: float | str | None, ceiling: float | str | None, support: Support
) -> tuple[float | None, float | None]:
    """An infinite one says that there is no limit."""

    def checked(name: str, value: float | str | None, side: int) -> float | None:
        if isinstance(value, str) and value.lower() == "none":
            return side * np.inf
        if not (value is None or _is_number(value)):
            raise InputError(f'{name} must be a number, "none" or None, not {value!r}.')
        if value is None or float(value) == side * np.inf:
            return value if value is None else float(value)
        if support.is_discrete and float(value) % 1:
            raise InputError(f"For counts, {name} must be a whole number, not {value!r}.")
        if not support.low < float(value) < support.high:
            raise InputError(
                f"{name} must lie inside the local law's range, {support.low:g} to "
                f"{support.high:g}, but it is {value!r}. To leave values out, use xmin or xmax."
            )
        return float(value)

    low, high = checked("floor", floor, -1), checked("ceiling", ceiling, 1)
    if low is not None and high is not None and low >= high:
        raise InputError(f"floor must lie below ceiling, but they are {low:g} and {high:g}.")
    return low, high


def _step(resolution: float | str, is_discrete: bool) -> float | None:
    if _is_auto(resolution):
        return None
    if not (_is_number(resolution) and 0 <= float(resolution) < np.inf):
        raise InputError(
            'resolution must be "auto", the step of the recorded values, or 0 for continuous '
            f"ones. It is {resolution!r}."
        )
    if is_discrete and resolution not in (0, 1):
        raise InputError("Counts are exact. For counts in wider classes, use ss.fit_binned.")
    return float(resolution)


def _check_rounding(rounding: str, is_discrete: bool) -> None:
    if not (isinstance(rounding, str) and rounding in ("auto", *ROUNDINGS)):
        raise InputError(f"rounding must be one of {('auto', *ROUNDINGS)}, not {rounding!r}.")
    if is_discrete and rounding not in ("auto", "nearest"):
        raise InputError(f'Counts are exact, so rounding="{rounding}" does not apply to them.')
