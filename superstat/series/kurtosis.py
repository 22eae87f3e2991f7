"""`local_kurtosis`: the classical estimate of the time scale, to compare with published work."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from superstat.arguments import require_count, require_seed
from superstat.data.missing import MissingArgument
from superstat.data.timeline import on_even_steps
from superstat.errors import InputError
from superstat.laws.local import LocalLaw
from superstat.result import Result
from superstat.series.observations import checked_series, name_of_local

if TYPE_CHECKING:
    import pandas as pd

TARGETS = {"gaussian": 3.0, "exponential": 9.0}
_SHORTEST, _FEWEST_WINDOWS = 2, 4
_GROWTH = 1.15
_MOST_TRIED = 64  # Windows near a noisy crossing.
_NEAR = 1.3  # The factor by which they may differ from it.


@dataclass(frozen=True, eq=False, repr=False)
class LocalKurtosis(Result):
    """The length of window in which the mean kurtosis is that of the local law.

    Attributes:
        T: That length, in samples. NaN where no window up to a quarter of the series reaches it.
        shuffled: T for each of some shuffled copies, which have no time scale at all.
        curve: The mean kurtosis by length of window, for every length that was tried.
        betas: β in each of the disjoint windows of length T, with the place of its first value.
    """

    T: float
    local: str
    windows: str
    count: int
    shuffled: np.ndarray
    curve: "pd.Series"
    betas: "pd.Series"

    title = "Local kurtosis"
    plots: ClassVar = {"curve": "kurtosis"}

    @property
    def problems(self) -> list[str]:
        """Always empty, as nothing is sampled."""
        return []

    @property
    def target(self) -> float:
        """The kurtosis of the local law."""
        return TARGETS[self.local]

    @property
    def shuffled_T(self) -> float:
        """The median over the shuffled copies. NaN if most of them have none."""
        median = (
            np.median(np.nan_to_num(self.shuffled, nan=np.inf)) if len(self.shuffled) else np.inf
        )
        return float(median) if median < np.inf else math.nan

    @property
    def exceeds_shuffled(self) -> bool:
        """Whether T is longer than in every shuffled copy. With 19 of them, that is a 5% test."""
        return bool(len(self.shuffled) and np.all(self.shuffled < self.T))

    def tables(self) -> "dict[str, pd.DataFrame]":
        return {"kurtosis": self.curve.to_frame().copy(), "betas": self.betas.to_frame().copy()}

    def to_dict(self) -> dict[str, Any]:
        names = ("T", "shuffled_T", "exceeds_shuffled", "local", "windows", "count")
        return self._values(*names, "converged", "problems")

    def __repr__(self) -> str:
        method = f"{self.windows} windows reach the {self.local} kurtosis {self.target:g}"
        if math.isnan(self.T):
            return f"No T: no {method}. The tails may be no heavier than the local law's."
        lines = [f"T = {self.T:.0f} samples: there, {method}."]
        if len(self.shuffled):
            verdict = "is longer than" if self.exceeds_shuffled else "DOES NOT STAND OUT from"
            usual = (
                "" if math.isnan(self.shuffled_T) else f", whose median is {self.shuffled_T:.0f}"
            )
            lines.append(f"It {verdict} that of {len(self.shuffled)} shuffled copies{usual}.")
        return "\n".join([*lines, "This method is biased and has no error bar: see ss.fit_series."])


def local_kurtosis(
    x: ArrayLike,
    local: str | LocalLaw = "gaussian",
    windows: str = "sliding",
    shuffles: int = 19,
    seed: int = 0,
    missing: MissingArgument = None,
) -> LocalKurtosis:
    """The length of window in which `x` looks like its local law, judged by the kurtosis.

    Args:
        x: A series. As in published work, gaps (NaN) are closed up.
        local: "gaussian", whose kurtosis is 3, or "exponential", whose kurtosis is 9.
        windows: "sliding" takes every window, about the mean of the whole series. "disjoint" takes
            windows side by side, each about its own mean.
        shuffles: The number of shuffled copies, as a control.
        missing: Numbers that mean no value, or "none", as in `ss.fit`.
    """
    import pandas as pd

    name = name_of_local(local, tuple(TARGETS), "local_kurtosis")
    if not (isinstance(windows, str) and windows in _CONVENTIONS):
        raise InputError(f"windows must be one of {list(_CONVENTIONS)}, not {windows!r}.")
    require_count("shuffles", shuffles, least=0, most=10_000)
    require_seed(seed)
    x = on_even_steps(x, False)[0]
    # The kurtosis does not care where an exponential law starts, so any sign will do.
    series = checked_series(x, "gaussian", missing)
    places = np.flatnonzero(~np.isnan(series))
    values = series[places]
    standard = values - values.mean()
    standard /= abs(standard).max()

    T, curve = _crossing(standard, windows, TARGETS[name])
    rng = np.random.default_rng(seed)
    copies = [_crossing(rng.permutation(standard), windows, TARGETS[name]) for _ in range(shuffles)]
    betas = _window_betas(values, T, name, windows)
    return LocalKurtosis(
        T,
        name,
        windows,
        len(values),
        np.array([copy[0] for copy in copies]),
        pd.Series(curve, name="kurtosis").sort_index().rename_axis("window"),
        pd.Series(betas, places[:: 1 if math.isnan(T) else int(T)][: len(betas)], name="beta"),
    )


def _blocks(values: np.ndarray, window: int) -> np.ndarray:
    return values[: len(values) // window * window].reshape(-1, window)


def _window_sums(values: np.ndarray, window: int) -> np.ndarray:
    """Without the subtractions of a running sum, which would never forget an outlier."""
    blocks = _blocks(np.pad(values, (0, window)), window)
    sums = np.cumsum(blocks[:-1, ::-1], axis=1)[:, ::-1]
    sums[:, 1:] += np.cumsum(blocks[1:, :-1], axis=1)
    return sums.ravel()[: len(values) - window + 1]


def _mean_ratio(fourth: np.ndarray, second: np.ndarray, window: int) -> float:
    varied = second**2 > 0
    return window * float(np.mean(fourth[varied] / second[varied] ** 2)) if varied.any() else 0.0


def _sliding(values: np.ndarray, window: int) -> float:
    squares = values**2
    return _mean_ratio(_window_sums(squares**2, window), _window_sums(squares, window), window)


def _disjoint(values: np.ndarray, window: int) -> float:
    blocks = _blocks(values, window)
    blocks = blocks - blocks[:, :1]  # So that a constant window is exactly 0.
    squares = (blocks - blocks.mean(axis=1, keepdims=True)) ** 2
    return _mean_ratio((squares**2).sum(axis=1), squares.sum(axis=1), window)


_CONVENTIONS: dict[str, Callable[[np.ndarray, int], float]] = {
    "sliding": _sliding,
    "disjoint": _disjoint,
}


def _crossing(values: np.ndarray, windows: str, target: float) -> tuple[float, dict[int, float]]:
    """The nearest whole length at which the kurtosis meets `target`, and all that were tried."""
    curve: dict[int, float] = {}

    def excess(window: int) -> float:
        if window not in curve:
            curve[window] = _CONVENTIONS[windows](values, window)
        return curve[window] - target

    longest, low, high = len(values) // _FEWEST_WINDOWS, _SHORTEST, _SHORTEST
    while excess(high) < 0:
        if high == longest:
            return math.nan, curve
        low, high = high, min(math.ceil(_GROWTH * high), longest)
    if windows == "disjoint":
        # This curve is ragged, and crosses many times. Its crossings are averaged, by counting
        # the lengths about them that fall short.
        ends = max(low / _NEAR, _SHORTEST), min(high * _NEAR, longest)
        near = np.unique(np.linspace(*ends, _MOST_TRIED).round().astype(int))
        short = np.mean([excess(window) < 0 for window in near.tolist()])
        return float(round(near[0] - 0.499 + short * (np.ptp(near) + 1))), curve
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if excess(middle) < 0 else (low, middle)
    return float(low if -excess(low) < excess(high) else high), curve


def _window_betas(values: np.ndarray, T: float, local: str, windows: str) -> np.ndarray:
    if math.isnan(T):
        return np.zeros(0)
    blocks = _blocks(values, int(T))
    with np.errstate(divide="ignore"):
        if local == "exponential":
            return 1 / (blocks.mean(axis=1) - min(values.min(), 0))
        centre = blocks.mean(axis=1, keepdims=True) if windows == "disjoint" else values.mean()
        return 1 / ((blocks - centre) ** 2).mean(axis=1)
