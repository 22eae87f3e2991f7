"""`Series`: the result of `fit_series`."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from superstat.arguments import require_between, require_count
from superstat.data.missing import Missing, MissingArgument
from superstat.data.parts import Rows
from superstat.data.timeline import sample_length, was_uneven
from superstat.errors import InputError
from superstat.fitting.families import (
    MIXTURES,
    FamiliesArgument,
    Family,
    PriorsArgument,
    choose_families,
)
from superstat.fitting.family_fits import FamilyFits
from superstat.fitting.influence import Influence
from superstat.fitting.result import as_numbers
from superstat.fitting.risk import SIDES
from superstat.fitting.wording import on_influence
from superstat.intervals import INTERVAL_COLUMNS, named_interval
from superstat.posterior.priors import Priors
from superstat.progress import progress_bar
from superstat.sampling.draws import Draws
from superstat.series import forecast, one_step, wording
from superstat.series.analysis import CONVINCING, analysis_of
from superstat.series.baseline import Baseline
from superstat.series.dynamics import JUMPS, WANDERING
from superstat.series.emissions import Observations, Past, Rounding
from superstat.series.family import CompiledFamily
from superstat.series.memory import LinearMemory
from superstat.series.observations import (
    EXTENSIONS,
    FEWEST_VALUES,
    LOCAL_LAWS,
    later_values,
    require_within_reach,
)
from superstat.series.outlook import Outlook
from superstat.series.score_outlook import ScoreOutlook
from superstat.series.spurious import wild_readings
from superstat.series.tail_widths import MEMORY, TailWidths

if TYPE_CHECKING:
    import pandas as pd

    from superstat.series.numpyro_model import SeriesData

MOST_STEPS = 10_000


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
        dynamics: The best of them. The draws are pooled over all that are plausible.
        dynamics_ranking: As `ranking`, for the dynamics that were tried.
        time_scales: By T, the share of the variance of β's normal score, with its 95% interval.
        used: Which of the recorded values were fitted.
        is_extended: Whether Gaussian values were given a skew, or exponential ones a memory.
        autoregression: Where Gaussian values need more than AR(1), its coefficients. Else None.
        limits: The floor and the ceiling.
        options: Of `fit_series`, with which a backtest fits again.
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
    outlooks: dict[str, Outlook]
    seed: int
    recorded: np.ndarray
    name: str | None = None
    influence: Influence | None = None
    # The first files lack these, and `__post_init__` makes the tables for them.
    dynamics: str = JUMPS
    dynamics_ranking: "pd.DataFrame" = None
    time_scales: "pd.DataFrame" = None
    used: np.ndarray | None = None
    is_extended: bool = False
    autoregression: np.ndarray | None = None
    limits: list[float] = field(default_factory=lambda: [-math.inf, math.inf])
    options: dict = field(default_factory=dict)

    title = "Hidden β and its time scale"
    plots: ClassVar = {
        "overview": "series_overview",
        "beta": "beta",
        "autocorrelation": "autocorrelation",
        "time_scales": "time_scales",
    } | Draws.plots
    _own_facts = ("local", "has_time_scale", "dynamics", "log_bayes_factor", "misfits", "T_in_time")

    def __post_init__(self) -> None:
        import pandas as pd

        if "difference" not in self.ranking:  # As in the first files.
            self.ranking.insert(1, "difference", self.ranking["log_evidence"])
        if self.dynamics_ranking is None:
            row = {"log_evidence": 0.0, "error": 0.0, "plausible": True}
            table = pd.DataFrame(row, pd.Index([JUMPS], name="dynamics"))
            object.__setattr__(self, "dynamics_ranking", table)
        if self.time_scales is None:
            T = pd.Index([float(np.median(self[self.best]["T"]))], name="T")
            object.__setattr__(self, "time_scales", pd.DataFrame(1.0, T, INTERVAL_COLUMNS))

    def can_plot(self, kind: str) -> bool:
        return super().can_plot(kind) and (kind != "time_scales" or len(self.time_scales) > 1)

    @property
    def has_time_scale(self) -> bool:
        """Whether the odds for a free T against T = 1 are above 20 to 1, for no other reason."""
        return self.log_bayes_factor > CONVINCING and not self.explained_away

    @property
    def T_in_time(self) -> dict[str, float | str] | None:
        """The best family's T, as `median`, `lower` and `upper` in a `unit`. None without times."""
        if (length := sample_length(self.beta.index)) is None:
            return None
        T, unit = self[self.best]["T"] * length[0], length[1]
        return {**named_interval(T), "unit": unit}

    @property
    def adequate(self) -> bool:
        """Whether no misfit was found, and no wild value sets the answer."""
        return not (self.misfits or self.influence)

    def tables(self) -> "dict[str, pd.DataFrame]":
        own = {"autocorrelation": self.autocorrelation.copy(), "beta": self.beta.copy()}
        dynamics = {"dynamics": self.dynamics_ranking.copy()}
        if len(self.time_scales) > 1:
            dynamics["time_scales"] = self.time_scales.copy()
        return super().tables() | dynamics | own

    @property
    def _has_feedback(self) -> bool:
        outlook = self.outlooks[self.best]
        return isinstance(outlook, ScoreOutlook) and bool(outlook.drive.any())

    @property
    def _fitted(self) -> np.ndarray:
        return self.recorded if self.used is None else np.where(self.used, self.recorded, np.nan)

    def _as_observed(self, values: np.ndarray, past: Past | None) -> Observations:
        kind, (floor, ceiling) = (
            (EXTENSIONS if self.is_extended else LOCAL_LAWS)[self.local],
            self.limits,
        )
        recording = self.resolution, self.rounding, self.baseline, (), floor, ceiling
        memory = None if self.autoregression is None else LinearMemory(self.autoregression)
        return kind(values.clip(floor, ceiling), *recording, past, memory)

    @cached_property
    def _observed(self) -> Observations:
        return self._as_observed(self._fitted, Past(self.outlooks[self.best].centre))

    @cached_property
    def _tail_widths(self) -> TailWidths | None:
        """At the end of the series. With one time scale, forecasts are the model's own."""
        if not (self.dynamics in WANDERING and WANDERING[self.dynamics].is_rich):
            return None
        outlook, start = (
            self.outlooks[self.best],
            int(np.flatnonzero(self._observed.seen)[-MEMORY:][0]),
        )
        recent = self._as_observed(self._fitted[start:], Past(outlook.centre, start))
        return one_step.tail_widths_after(outlook, recent, self.seed)

    def _require_forecasts(self, steps: float = math.inf) -> None:
        if (window := self.options.get("window")) and steps > window / 2:
            raise InputError(
                f"A moving average is centred, so it is unknown beyond the series. exceedance "
                f"holds it for up to {int(window / 2):,} steps. For a backtest, later values or "
                "more steps, fit without window."
            )

    @cached_property
    def filtered_beta(self) -> "pd.DataFrame":
        """As `beta`, but given only the values up to each time, as it was known then."""
        import pandas as pd

        ends = one_step.filtered_beta(self.outlooks[self.best], self._observed)
        return pd.DataFrame(ends, self.beta.index, INTERVAL_COLUMNS)

    def one_step(self, later: ArrayLike, missing: MissingArgument = None) -> "pd.DataFrame":
        """A row for each later value, given all before it. The parameters are not fitted again.

        `log_density` is that of the value under the best family; for counts and censored values it
        is a log probability. `pit` is the chance of a smaller one, with ties broken by lot.
        `median`, `lower` and `upper` are of β before the value is seen. A wild reading is scored,
        but is a gap for the rows after it. Under an index of dates, gaps get no rows.

        Args:
            later: The values that follow the series, with NaN for a gap. If both have an index of
                times, that shows the gaps.
            missing: As in `fit_series`. The codes of the fit hold as well.
        """
        import pandas as pd

        self._require_forecasts()
        outlook = self.outlooks[self.best]
        codes = [
            x for own in (self.options.get("missing"), missing) for x in Missing.of(own).entries
        ]
        is_uneven = was_uneven(self.beta.index, self.count)
        values, index = later_values(later, self.local, self.beta.index, codes, is_uneven)
        recent = self._observed.adjusted
        past = Past(outlook.centre, self.baseline.length, outlook.last, outlook.idle, recent)
        observations = self._as_observed(values, past)
        require_within_reach(observations, np.nanmean(abs(recent)), "later")
        ahead = partial(one_step.ahead, outlook, widths=self._tail_widths, seed=self.seed)
        table = pd.DataFrame(ahead(observations), index)
        if (is_wild := self._wild_among(values)).any():
            rest = ahead(self._as_observed(np.where(is_wild, np.nan, values), past))
            table.loc[~is_wild] = pd.DataFrame(rest, index)[~is_wild]
        has_gap_rows = is_uneven or isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex)
        return table[~np.isnan(values)] if has_gap_rows else table

    def _wild_among(self, later: np.ndarray) -> np.ndarray:
        """As the fit would have found them."""
        start = max(len(self.recorded) - MEMORY, 0)
        both = np.append(self._fitted[start:], later)
        is_wild = np.zeros(len(both), bool)
        if self.options.get("drop_wild") and np.count_nonzero(~np.isnan(both)) >= FEWEST_VALUES:
            past = Past(self.outlooks[self.best].centre, start)
            is_wild[wild_readings(self._as_observed(both, past))] = True
        return is_wild[-len(later) :]

    def backtest(
        self, share: float = 0.6, families: FamiliesArgument = None, priors: PriorsArgument = None
    ) -> "pd.DataFrame":
        """Fit the first `share` of the series as this was fitted, and forecast the rest by steps.

        The rows are the mean `log_density` with its 95% interval; and the numbers of values beyond
        the forecasts' 1% and 5% levels on each side, with their 95% binomial bands.

        Args:
            families, priors: A result holds no code, so give any of your own again.
        """
        require_between("share", share, 0, 1)
        self._require_forecasts()
        options: dict = {"resolution": self.resolution, "rounding": self.rounding}
        options |= {"drop_stuck": True, "floor": None, "ceiling": None} | self.options
        options["missing"] = "none"  # The values have lost their codes.
        if options.pop("has_priors", False) and priors is None:
            raise InputError("This series was fitted with priors of your own. Give them again.")
        if not self.options and len(self.baseline.shift_terms) > 1:
            raise InputError("This file does not hold its trend and period. Fit the series again.")
        end = round(share * len(self.recorded))
        fitted, scored = map(np.count_nonzero, np.split(~np.isnan(self._fitted), [end]))
        if fitted < FEWEST_VALUES or scored < FEWEST_VALUES // 2:
            raise InputError(
                f"A backtest needs {FEWEST_VALUES} values to fit and {FEWEST_VALUES // 2} to "
                f"score, but a share of {share:g} leaves {fitted} and {scored}."
            )
        dynamics = options.pop("dynamics", JUMPS)
        analysis = analysis_of(self.local, families or list(self), priors, dynamics, options, True)
        with progress_bar("backtest", None) as report:
            start = Series(**analysis(Rows(self.recorded[:end]), self.seed, report)[0])
        start.warn_if_unconverged()
        return one_step.scorecard(start.one_step(self._fitted[end:], "none"))

    def model(
        self, family: str | Family | None = None, priors: Priors | None = None
    ) -> "tuple[Callable[..., None], SeriesData]":
        """A family's posterior under the best dynamics, as a plain NumPyro model and its data.

        A filter sums out β, so the sites are the few parameters. It must run in float64.

        Args:
            family: The default is the best. A result holds no code, so give your own `Family`.
            priors: Likewise, any of your own for that family.
        """
        from superstat.series.numpyro_model import as_numpyro

        [chosen] = choose_families([family or self.best], MIXTURES)
        self.require_fitted(chosen.name)
        if self.options.get("has_priors") and priors is None:
            raise InputError("This series was fitted with priors of your own. Give them again.")
        kind = WANDERING.get(self.dynamics)
        wandering = kind(len(self.beta), self._has_feedback) if kind else None
        fitted = float(np.median(self[chosen.name]["T"])), np.log(self.beta["median"].to_numpy())
        observations = self._as_observed(self._fitted, None)
        return as_numpyro(observations, CompiledFamily(chosen, priors or {}), wandering, *fitted)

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
        self._require_forecasts(steps)
        require_between("interval", interval, 0, 1)
        if not (isinstance(side, str) and side in SIDES):
            raise InputError(f"side must be one of {SIDES}, not {side!r}.")
        rows = []
        for family, level in itertools.product(self.plausible, levels):
            edges = self._edges(level, side)
            probability, chances = self._forecast(self.outlooks[family], *edges, steps)
            asked = {"family": family, "x": level, "steps": steps, "probability": probability}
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

    def _forecast(
        self, outlook: Outlook, low: float, high: float, steps: int
    ) -> tuple[float, np.ndarray]:
        """The probability of a value outside the edges, and its posterior draws."""
        chances, widths = self._chances(outlook, low, high, steps), self._tail_widths
        if widths is None or low >= high:
            return float(chances.mean()), chances
        share = np.float64(low > -math.inf)
        if -math.inf < low < high < math.inf:
            lower, both = (self._chances(outlook, low, top, 1) for top in (math.inf, high))
            share = lower.sum() / max(both.sum(), 1e-300)
        drawn = widths.drawn(len(chances), np.random.default_rng(self.seed))
        return float(widths.of_any(chances.mean(), share, steps)), drawn.of_any(
            chances, share, steps
        )

    def _chances(self, outlook: Outlook, low: float, high: float, steps: int) -> np.ndarray:
        if low >= high:
            return np.ones(len(outlook.T))
        times = self.baseline.length + np.arange(steps)
        factors = self.baseline.factor(times)
        local = outlook.local.take(np.s_[:, None])
        observed = self._observed
        if self.local == "exponential" and self._has_feedback:  # The paths need their values.
            observed = observed.as_kind(EXTENSIONS[self.local])
        if (coming := observed.coming(local, outlook.last, outlook.idle)) is None:
            tail = partial(self._observed.tail, low, high, outlook.blur * factors[0])
            return outlook.chances(tail, factors, self.seed)
        centres = self.baseline.shift(times) + outlook.centre
        bounds = forecast.Bounds(*((edge - centres) / factors for edge in (low, high)))
        return forecast.chances(outlook, coming, bounds, np.random.default_rng(self.seed))

    @property
    def conclusion(self) -> str:
        return " ".join([*on_influence(self.influence), wording.on_time_scale(self)])

    def __repr__(self) -> str:
        return wording.describe(self)
