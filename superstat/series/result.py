"""`Series`: the result of `fit_series`."""

import itertools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from superstat.arguments import require_between, require_count
from superstat.errors import InputError
from superstat.fitting.family_fits import FamilyFits
from superstat.fitting.influence import Influence
from superstat.fitting.result import as_numbers
from superstat.fitting.risk import SIDES
from superstat.fitting.wording import notes_as_lines, on_influence, wrapped
from superstat.intervals import median_interval, named_interval
from superstat.sampling.draws import Draws
from superstat.series import forecast
from superstat.series.baseline import Baseline
from superstat.series.emissions import Rounding
from superstat.text import to_error

if TYPE_CHECKING:
    import pandas as pd

# Under the rival with T = 1, odds this high arise at most once in 20 times.
CONVINCING = math.log(20)
MOST_STEPS = 10_000
_SHOWN = ("T", "tau", "T_over_tau", "phi", "q", "q_mixing")


@dataclass(frozen=True, eq=False, repr=False)
class Series(FamilyFits):
    """A mapping from the families, best first, to their posterior `Draws`.

    Attributes:
        count: The values used. `beta` has a row for each gap as well.
        ranking: For each family, its `log_evidence` less the best one's (also named `difference`,
            as for a `Fit`), the `error` of that, and whether it is `plausible`.
        log_bayes_factor: For a free T against T = 1, over all the families.
        beta: The median and the central 95% interval of β at each time, under the best family.
        autocorrelation: Of |u| by lag: as observed, and the best model's median and 95% band.
        misfits: What that check found. Empty where it passed.
        explained_away: Whether the first misfit accounts for all the evidence of a time scale.
        notes: What was detected and done.
        baseline: The trend and the cycles that were taken out. β is for what remains.
        resolution, origin, rounding: The values were rounded to origin + k·resolution, by that
            rule. The resolution is 0 for continuous values.
        outlooks: What `exceedance` needs of each family.
        recorded: The series as it was given.
        name: Of its column, if it had one. Plots show it.
        influence: Where wild values move q or T out of its interval, as for a `Fit`. Else None.
    """

    local: str
    count: int
    draws: dict[str, Draws]
    ranking: "pd.DataFrame"
    log_bayes_factor: float
    beta: "pd.DataFrame"
    autocorrelation: "pd.DataFrame"
    misfits: list[str]
    explained_away: bool
    notes: list[str]
    baseline: Baseline
    resolution: float
    origin: float
    rounding: str
    outlooks: dict[str, forecast.Outlook]
    seed: int
    recorded: np.ndarray
    name: str | None = None
    influence: Influence | None = None

    title = "Hidden β and its time scale"
    plots: ClassVar = {
        "overview": "series_overview",
        "beta": "beta",
        "autocorrelation": "autocorrelation",
    } | Draws.plots
    _own_facts = ("local", "has_time_scale", "log_bayes_factor", "misfits")

    def __post_init__(self) -> None:
        if "difference" not in self.ranking:  # As in the first files.
            self.ranking.insert(1, "difference", self.ranking["log_evidence"])

    @property
    def has_time_scale(self) -> bool:
        """Whether the odds for a free T against T = 1 are above 20 to 1, for no other reason."""
        return self.log_bayes_factor > CONVINCING and not self.explained_away

    @property
    def adequate(self) -> bool:
        """Whether no misfit was found, and no wild value sets the answer."""
        return not (self.misfits or self.influence)

    def tables(self) -> "dict[str, pd.DataFrame]":
        own = {"autocorrelation": self.autocorrelation.copy(), "beta": self.beta.copy()}
        return super().tables() | own

    def exceedance(
        self, x: ArrayLike, steps: int = 1, side: str = "upper", interval: float = 0.95
    ) -> "pd.DataFrame":
        """The probability that at least one of the next `steps` values exceeds x, as recorded.

        There is a row for each plausible family and each level. `probability` is the forecast, and
        `median`, `lower` and `upper` show how much it depends on the parameters.

        Args:
            x: A level, or several.
            side: "lower" asks for a value below x, and "both" for one whose size exceeds x.
        """
        import pandas as pd

        levels = as_numbers("x", x, MOST_STEPS)
        require_count("steps", steps, most=MOST_STEPS)
        require_between("interval", interval, 0, 1)
        if not (isinstance(side, str) and side in SIDES):
            raise InputError(f"side must be one of {SIDES}, not {side!r}.")
        rows = []
        for family, level in itertools.product(self.plausible, levels):
            chances = self._chances(self.outlooks[family], *self._edges(level, side), steps)
            asked = {"family": family, "x": level, "steps": steps, "probability": chances.mean()}
            rows.append(asked | named_interval(chances, interval) | {"adequate": self.adequate})
        return pd.DataFrame(rows).set_index("family")

    def _edges(self, level: float, side: str) -> tuple[float, float]:
        """Between these, a true value is recorded as not passing the level."""
        low = {"upper": -math.inf, "lower": level, "both": -level}[side]
        high = math.inf if side == "lower" else level
        step = 1.0 if self.local == "poisson" else self.resolution
        if not step:
            return low, high
        cells = (np.array([low, high]) - self.origin) / step
        first, last = np.ceil(cells[0] - 1e-6), np.floor(cells[1] + 1e-6)
        start = self.origin + step * Rounding.of(self.rounding).start
        return start + step * first, start + step * (last + 1)

    def _chances(
        self, outlook: forecast.Outlook, low: float, high: float, steps: int
    ) -> np.ndarray:
        if low >= high:
            return np.ones(len(outlook.T))
        times = self.baseline.length + np.arange(steps)
        factors = self.baseline.factor(times)
        if self.local != "gaussian":
            return forecast.independent_chances(outlook, self.local, (low, high), factors)
        centres = self.baseline.shift(times) + outlook.centre
        edges = ((edge - centres) / factors for edge in (low, high))
        bounds = forecast.Bounds(*(edge[:, None] - outlook.loc for edge in edges))
        return forecast.langevin_chances(outlook, bounds, np.random.default_rng(self.seed))

    @property
    def conclusion(self) -> str:
        return " ".join([*on_influence(self.influence), self._on_time_scale()])

    def _on_time_scale(self) -> str:
        odds = f"(log Bayes factor against T = 1: {self.log_bayes_factor:,.1f})"
        if self.has_time_scale:
            return f"β changes on a time scale of T = {_text(self[self.best]['T'])} samples {odds}."
        if self.explained_away:
            return "No time scale found: a misfit, below, imitates one. Do not quote T or q."
        return f"No time scale found {odds}. The values fit as well with a β each, or with one β."

    def __repr__(self) -> str:
        import pandas as pd

        # Without a time scale, T says nothing.
        shown = [name for name in _SHOWN if self.has_time_scale or not name.startswith("T")]
        table = pd.DataFrame(
            {
                family: {"log evidence": f"{row.log_evidence:,.1f} ± {row.error:,.1f}"}
                | {name: _text(self[family][name]) for name in shown if name in self[family]}
                for family, row in self.ranking.iterrows()
            }
        ).fillna("")
        rivals = " or ".join(self.plausible[1:])
        sentences = [
            self.conclusion,
            *(f"NOT CONVERGED, {problem}" for problem in self.problems),
            f"For {self.count:,} {self.local} values the best family is {self.best}"
            + (f", but {rivals} cannot be ruled out." if rivals else "."),
            *(f"MISFIT: {misfit}" for misfit in self.misfits),
            *([] if self.misfits else ["The autocorrelation of |u| agrees with the model."]),
        ]
        doubts = [
            f"{name} did not converge. It is ruled out anyway, but do not quote its estimates."
            for name, draws in self.items()
            if name not in self.plausible and not draws.converged
        ]
        lines = [
            *map(wrapped, sentences),
            "",
            table.reindex(["log evidence", *shown]).dropna().to_string(),
            "Medians, with central 95% intervals.",
            *notes_as_lines([*self.notes, *doubts]),
        ]
        return "\n".join(lines)


def _text(values: np.ndarray) -> str:
    median, lower, upper = median_interval(values).tolist()
    width = min(median - lower, upper - median) if math.isfinite(median) else math.inf
    return "{} ({} to {})".format(*(to_error(each, width) for each in (median, lower, upper)))
