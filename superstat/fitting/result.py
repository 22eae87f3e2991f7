"""`Fit`: what a fit found, and the questions that it can answer."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from superstat.arguments import interval_quantiles
from superstat.compiling import float64_on_cpu
from superstat.data.columns import as_column, refuse
from superstat.data.compressed import CompressedData
from superstat.errors import InputError
from superstat.fitting import curves, wording
from superstat.fitting.draws import EFFECTIVE_DRAWS, evenly, spread_over
from superstat.fitting.family_fits import FamilyFits
from superstat.fitting.family_table import FamilyTable
from superstat.fitting.fitted import fit_families
from superstat.fitting.influence import Influence
from superstat.fitting.likelihood import TOLERANCE, compress
from superstat.fitting.mode import find_mode
from superstat.fitting.model import FamilyModel
from superstat.fitting.numpyro_model import ModelData, as_numpyro
from superstat.fitting.risk import SIDES, Tails
from superstat.fitting.tail_check import LARGE_MISS
from superstat.fitting.thresholds import q_by_threshold
from superstat.intervals import INTERVAL_COLUMNS
from superstat.laws.local import LocalLaw
from superstat.laws.marginal import Superstatistics
from superstat.sampling.draws import Draws

if TYPE_CHECKING:
    import pandas as pd

    from superstat.sampling.comparison import Comparison

_RISK_DRAWS, _CURVE_DRAWS, _MODEL_GUIDES = 1000, 160, 32
_Names = str | Iterable[str] | None
_MOST_LEVELS, _MOST_PERIODS = 10_000, 100


@dataclass(frozen=True, eq=False, repr=False)
class Fit(FamilyFits):
    """A mapping from the names of the families, best first, to their posterior `Draws`.

    Attributes:
        ranking: For each family: its predictive `score` in nats, the `difference` from the highest
            and its `error`, and whether it is `plausible` and `adequate`.
        tail_check: For each family and `threshold`: the `observed` and `expected` numbers of values
            beyond it, the 99% band from `lower` to `upper`, their `ratio`, and whether it is a
            `miss`: outside the band, and off by more than a factor of 2.
        has_mixing: Whether the data need a fluctuating β. None if there was nothing to compare.
        light_tails: Whether the tails are lighter than the local law's, which no mixing can give.
        dependent: Whether the errors allow for dependence.
        effective_count: How many independent values would tell as much.
        likelihood_error: The largest error that was found in any log likelihood, in nats.
        notes: What was detected and done.
        name: Of the values' column, if it had one. Plots show it.
        absent: What a file said of the families whose code was not given to `load`.
        lost_priors: The families of a loaded fit that had, or may have had, the user's own priors.
        influence: Where one value, or a few wild ones, move q out of its interval: those `values`,
            and the `parameter` of the `family` `with_values` and `without_values`. Else None.
    """

    draws: dict[str, Draws]
    ranked: FamilyTable
    checked: FamilyTable
    has_mixing: bool | None
    light_tails: bool
    dependent: bool
    effective_count: float
    likelihood_error: float
    notes: list[str]
    local: LocalLaw | str  # Only its name, where it is among the `absent` code.
    seed: int
    record: CompressedData
    posteriors: dict[str, tuple[FamilyModel, np.ndarray]]
    name: str | None = None
    absent: dict[str, dict[str, object]] = field(default_factory=dict)
    lost_priors: tuple[str, ...] = ()
    influence: Influence | None = None

    title = "Superstatistical fit"
    plots: ClassVar = {
        "overview": "fit_overview",
        "density": "density",
        "survival": "survival",
        "ratios": "ratios",
        "thresholds": "thresholds",
    } | Draws.plots
    large_miss = LARGE_MISS
    _own_facts = ("share_kept", "effective_count", "dependent", "has_mixing", "light_tails")

    def __repr__(self) -> str:
        return wording.describe(self)

    @property
    def conclusion(self) -> str:
        return wording.conclusion(self)

    @property
    def ranking(self) -> "pd.DataFrame":
        return self.ranked.frame

    @property
    def tail_check(self) -> "pd.DataFrame":
        return self.checked.frame

    @property
    def plausible(self) -> list[str]:
        return self.ranked.where("plausible")

    @property
    def count(self) -> int:
        """How many values were used."""
        return self.record.count

    @property
    def share_kept(self) -> float:
        """Of the values that are not missing, those within `xmin` and `xmax`."""
        return self.count / self.record.offered

    @property
    def resolution(self) -> float:
        """The step of most of the values, or the finest one if they have so many digits; or 0."""
        lattice = self.record.recordings[self.record.shares.argmax()].lattice
        return float(lattice.step) if lattice else 0.0

    @property
    def rounding(self) -> str:
        return self.record.rounding

    @property
    def adequate(self) -> bool:
        """False where even the best family misses the tails."""
        return self.is_adequate(self.best)

    def is_adequate(self, family: str) -> bool:
        return family in self.ranked.where("adequate")

    def can_plot(self, kind: str) -> bool:
        return self.can_evaluate("chi2") if kind == "thresholds" else super().can_plot(kind)

    def can_evaluate(self, family: str) -> bool:
        """False for a loaded family whose code was not given to `load`."""
        return family in self.posteriors

    def _posterior(self, family: str) -> tuple[FamilyModel, np.ndarray]:
        self[family]
        if not self.can_evaluate(family):
            given = "local=your_law" if isinstance(self.local, str) else "families=[your_family]"
            raise InputError(
                f"The law of {family!r} uses your own code, which a saved file does not hold. Give "
                f"it again, as in ss.load(path, {given})."
            )
        return self.posteriors[family]

    def law(self, family: str | None = None) -> Superstatistics:
        """The law at the posterior medians, before any cut or rounding. The default is the best."""
        draws = self[family := family or self.best]
        model = self._posterior(family)[0]
        if not (model.family.is_mixture or family == "unmixed"):
            raise InputError(f"The {family} rival is no superstatistics. Name another family.")
        with float64_on_cpu():
            return model.law({name: float(np.median(draws[name])) for name in model.names})

    def model(self, family: str | None = None) -> tuple[Callable[..., None], ModelData]:
        """A plain NumPyro model and its data, with the fit's rounding, cuts, censoring and priors.

        It takes the values as independent, so its posterior is the fit's before any widening. Its
        likelihood is right to 0.01 wherever the fit has draws. The default family is the best.
        """
        draws = self[family := family or self.best]
        model, positions = self._posterior(family)
        if model.direct and family in self.lost_priors:
            raise InputError(
                f"The fit of {family!r} had priors of your own, which a saved file does not hold. "
                "Fit again, and ask that result for its model."
            )
        with float64_on_cpu():
            if model.direct:  # As it is when loaded.
                model = replace(model, direct=False)
                positions = model.positions_of(draws)
            guides = spread_over(positions, _MODEL_GUIDES)
            return as_numpyro(compress(model, guides, self.record, TOLERANCE / 4, prune=False))

    def cross_check(self, family: str | None = None) -> "Comparison":
        """The fit's draws, before any widening, against those of `ss.HMC` and NUTS on `model`."""
        from superstat.sampling.compare import compare_samplers
        from superstat.sampling.comparison import Comparison

        own = self[family := family or self.best]
        runs = compare_samplers(*self.model(family), seed=self.seed, device="cpu").draws
        if self.dependent:
            model = replace(self._posterior(family)[0], direct=False)
            with float64_on_cpu():
                modes = {family: find_mode(model, self.record)}
                [(_, fitted)] = fit_families(modes, self.record, False, self.seed)
            own = fitted.posterior.draws
        own = replace(own, sites={name: own[name] for name in runs["hmc"]})
        return Comparison(runs | {"fit": own}, effective_draws=EFFECTIVE_DRAWS)

    @cached_property
    def q_by_threshold(self) -> "pd.DataFrame":
        """The χ² fit again for the values beyond each threshold. If it is right, q stays put."""
        model = replace(self._posterior("chi2")[0], direct=False)
        with float64_on_cpu():
            return q_by_threshold(model, self["chi2"], self.record, self.dependent, self.seed)

    def curves(self, family: str | None = None) -> "dict[str, pd.DataFrame]":
        """What the plots show: the `density`, and the `upper` and `lower` tails.

        Without a family, they are the `observed` ones. A family's have a band.
        """
        if family is None:
            return curves.observed(self.record)
        if family not in self._curves:
            model, positions = self._posterior(family)
            with float64_on_cpu():
                tails = Tails(model, evenly(positions, _CURVE_DRAWS), self.record)
                self._curves[family] = curves.fitted(tails)
        return {name: table.copy() for name, table in self._curves[family].items()}

    @cached_property
    def _curves(self) -> "dict[str, dict[str, pd.DataFrame]]":
        return {}

    def exceedance(
        self, x: ArrayLike, side: str = "upper", interval: float = 0.95, families: _Names = None
    ) -> "pd.DataFrame":
        """P(value > x) among the values kept, as they are recorded.

        Args:
            x: A level, or several.
            side: "lower" gives P(value < x), and "both" gives P(|value| > x).
            families: The default is the plausible ones.
        """
        levels, quantiles = as_numbers("x", x, _MOST_LEVELS), interval_quantiles(interval)

        def chances(tails: Tails) -> np.ndarray:
            return np.quantile(np.exp(tails.log_beyond(levels, side)), quantiles, axis=0)

        return self._risk({"x": levels}, chances, side, families)

    def return_level(
        self, m: ArrayLike, side: str = "upper", interval: float = 0.95, families: _Names = None
    ) -> "pd.DataFrame":
        """The level that one in `m` of the values kept passes, on average, before rounding."""
        periods, quantiles = _periods(m), interval_quantiles(interval)
        refuse(periods, periods == 1, "m must be above 1", "not", "All values pass it.", "m")
        return self._risk(
            {"m": periods}, lambda tails: tails.levels(1 / periods, side, quantiles), side, families
        )

    def largest_exceeds(
        self,
        x: ArrayLike,
        m: float,
        side: str = "upper",
        interval: float = 0.95,
        families: _Names = None,
    ) -> "pd.DataFrame":
        """The probability that the largest of `m` values kept passes x.

        Dependent extremes come together, so then it is only an upper bound, and `bound` says so.
        """
        count = _one_period(m)
        table = self.exceedance(x, side, interval, families)
        with np.errstate(divide="ignore"):
            table[INTERVAL_COLUMNS] = -np.expm1(count * np.log1p(-table[INTERVAL_COLUMNS]))
        table.insert(1, "m", count)
        return table.assign(bound=self.dependent)

    def largest(
        self,
        m: float,
        probability: ArrayLike = (0.05, 0.5, 0.95),
        side: str = "upper",
        interval: float = 0.95,
        families: _Names = None,
    ) -> "pd.DataFrame":
        """The level that the largest of `m` values kept stays within, with each `probability`.

        Under dependence it is only a bound, and `bound` says so: the truth is less extreme.
        """
        count, quantiles = _one_period(m), interval_quantiles(interval)
        within = as_numbers("probability", probability, _MOST_PERIODS)
        need, bad = "Each probability must lie between 0 and 1", (within <= 0) | (within >= 1)
        refuse(within, bad, need, "outside", "For 95%, give 0.95.", "probability")
        chances = -np.expm1(np.log(within) / count)
        asked = {"m": np.full(len(within), count), "probability": within}
        table = self._risk(
            asked, lambda tails: tails.levels(chances, side, quantiles), side, families
        )
        return table.assign(bound=self.dependent)

    def _risk(
        self,
        asked: dict[str, np.ndarray],
        answer: Callable[[Tails], np.ndarray],
        side: str,
        families: _Names,
    ) -> "pd.DataFrame":
        import pandas as pd

        if side not in SIDES:
            raise InputError(f"side must be one of {SIDES}, not {side!r}.")
        names = self.require_fitted(self.plausible if families is None else families)
        if not names:
            raise InputError(f"families is empty. Name some of {list(self)}.")
        parts = []
        for name in names:
            model, positions = self._posterior(name)
            with float64_on_cpu():
                found = answer(Tails(model, evenly(positions, _RISK_DRAWS), self.record))
            facts = {"adequate": self.is_adequate(name), "share_kept": self.share_kept}
            columns = (
                {"family": name} | asked | dict(zip(INTERVAL_COLUMNS, found, strict=True)) | facts
            )
            parts.append(pd.DataFrame(columns))
        return pd.concat(parts).set_index("family")

    def tables(self) -> "dict[str, pd.DataFrame]":
        """The return levels run from a tenth of the sample's size to ten times that size."""
        import pandas as pd

        tables = super().tables()
        if families := [name for name in self.plausible if self.can_evaluate(name)]:
            periods = 10.0 ** (max(round(math.log10(self.count)), 2) + np.arange(-1, 2))
            sides = ["upper", "lower"] if self.record.support.start is None else ["upper"]
            parts = {side: self.return_level(periods, side, families=families) for side in sides}
            tables["return_levels"] = pd.concat(parts, names=["side"]).astype({"m": "int64"})
        return tables | {"tail_check": self.tail_check.copy()}


def as_numbers(name: str, given: ArrayLike, most: int) -> np.ndarray:
    numbers = as_column(given if np.ndim(given) else [given], name, finite=False)
    if not 0 < len(numbers) <= most:
        raise InputError(f"{name} must hold from 1 to {most:,} numbers, not {len(numbers):,}.")
    refuse(numbers, ~np.isfinite(numbers), f"{name} must be finite", "not", "Give numbers.", name)
    return numbers


def _periods(m: ArrayLike) -> np.ndarray:
    periods = as_numbers("m", m, _MOST_PERIODS)
    cure = "For a chance of 1% for each value, give m = 100."
    refuse(periods, periods < 1, "m counts values, so it is at least 1", "less", cure, "m")
    return periods


def _one_period(m: ArrayLike) -> float:
    if np.ndim(m):
        raise InputError(f"m must be one number here, not {m!r}.")
    return float(_periods(m)[0])
