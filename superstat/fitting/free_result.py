"""`MixingFit`: a mixing density with its band."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from superstat.errors import InputError
from superstat.fitting.wording import estimate, notes_as_lines, wrapped
from superstat.intervals import median_interval
from superstat.result import Result
from superstat.sampling.draws import Draws

if TYPE_CHECKING:
    import pandas as pd

# Two peaks are apart if, this surely, the density between them falls to this share of both.
_SURE, _DIP = 0.95, 0.5
_LEAST_SHARE = 0.01


@dataclass(frozen=True, eq=False, repr=False)
class MixingFit(Result):
    """What `fit_mixing` found.

    Attributes:
        beta: The grid, which is even in log β.
        draws: Its site "mass" holds the probability of each point of the grid.
        power: Of β, whose mean gives a peak's place: 1 for counts, else −1. That mean sets the
            size of the peak's values, so smoothing does not move it.
        light_tails: Whether the tails are lighter than the local law's, so that no f(β) fits.
    """

    beta: np.ndarray
    draws: Draws
    count: int
    effective_count: float
    notes: list[str]
    power: int
    light_tails: bool

    title = "The law of β"
    plots: ClassVar = {"density": "mixing_density", "cdf": "mixing_cdf"}

    @property
    def problems(self) -> list[str]:
        return self.draws.problems

    @property
    def _masses(self) -> np.ndarray:
        return self.draws["mass"].reshape(-1, len(self.beta))

    @property
    def table(self) -> "pd.DataFrame":
        """f(β) with its 95% band."""
        return self.density()

    def density(self, per: str = "beta", interval: float = 0.95) -> "pd.DataFrame":
        """The band at each point of the grid, of f(β) or, with per="log_beta", of β·f(β)."""
        if per not in ("beta", "log_beta"):
            raise InputError(f'per must be "beta" or "log_beta", not {per!r}.')
        widths = np.log(self.beta[1] / self.beta[0]) * (self.beta if per == "beta" else 1.0)
        return self._band(self._masses / widths, interval)

    def cdf(self, interval: float = 0.95) -> "pd.DataFrame":
        """The band of the probability below each β. Data fix it far better than the density."""
        return self._band(np.cumsum(self._masses, axis=1) - self._masses / 2, interval)

    def _band(self, draws: np.ndarray, interval: float) -> "pd.DataFrame":
        import pandas as pd

        median, lower, upper = median_interval(draws, interval, axis=0, interpolate=True)
        return pd.DataFrame({"beta": self.beta, "median": median, "lower": lower, "upper": upper})

    def _regions(self) -> list[slice]:
        """The grid, cut at each dip that the data are sure of."""
        masses, mean = self._masses, self._masses.mean(axis=0)
        is_dip = (mean[1:-1] < mean[:-2]) & (mean[1:-1] <= mean[2:])
        cuts: list[int] = (1 + np.flatnonzero(is_dip)).tolist()
        while cuts:
            ends = [0, *cuts, len(mean)]
            tops = [start + mean[start:stop].argmax() for start, stop in pairwise(ends)]
            heights = [masses[:, start:stop].max(axis=1) for start, stop in pairwise(ends)]
            sureness = np.array(
                [
                    np.mean(masses[:, left : right + 1].min(axis=1) < _DIP * np.minimum(*both))
                    for (left, right), both in zip(pairwise(tops), pairwise(heights), strict=True)
                ]
            )
            shares = np.add.reduceat(mean, ends[:-1])
            sureness *= np.minimum(shares[1:], shares[:-1]) > _LEAST_SHARE
            if min(sureness) >= _SURE:
                break
            cuts.pop(int(np.argmin(sureness)))
        return [slice(*ends) for ends in pairwise([0, *cuts, len(mean)])]

    def _peak_draws(self) -> list[tuple[np.ndarray, np.ndarray]]:
        found = []
        for region in self._regions():
            masses = self._masses[:, region] + 1e-300
            share = masses.sum(axis=1)
            found.append(((masses @ self.beta[region] ** self.power / share) ** self.power, share))
        return found

    @property
    def peaks(self) -> "pd.DataFrame":
        """For each peak that is surely apart from the next: its mean β, and its share."""
        import pandas as pd

        rows = [
            median_interval(pair, axis=1, interpolate=True).T.ravel() for pair in self._peak_draws()
        ]
        names = [name + end for name in ("beta", "share") for end in ("", "_lower", "_upper")]
        return pd.DataFrame(rows, columns=names)

    def tables(self) -> "dict[str, pd.DataFrame]":
        return {"peaks": self.peaks, "density": self.table}

    def to_dict(self) -> dict[str, Any]:
        facts = ("count", "effective_count", "converged", "problems", "light_tails", "notes")
        return self._values(*facts) | {
            "peaks": self.peaks.to_dict("records"),
            "density": self.table.to_dict("list"),
        }

    def __repr__(self) -> str:
        peaks = self._peak_draws()
        found = f"{len(peaks)} separate peaks" if len(peaks) > 1 else "no more than one sure peak"
        opening = "" if self.converged else "NOT CONVERGED: do not trust this fit. "
        if self.light_tails:
            opening += (
                "The tails are lighter than the local law's, so no f(β) fits these values, and "
                "what follows is only the nearest miss. "
            )
        opening += f"From {self.count:,} values, f(β) shows {found}. Medians with 95% intervals:"
        lines = [wrapped(opening), ""]
        if len(peaks) > 1:
            lines += [
                f"β = {estimate(beta)} has the share {estimate(share)}" for beta, share in peaks
            ]
        else:
            below, logs = np.cumsum(self._masses, axis=1) - self._masses / 2, np.log(self.beta)
            for share in (0.1, 0.5, 0.9):
                places = np.exp(
                    [np.interp(share, row, logs) for row in below[:: len(below) // 1000 + 1]]
                )
                lines.append(f"{share:.0%} of β lies below {estimate(places)}")
        return "\n".join([*lines, *notes_as_lines([*self.notes, *self.problems])])
