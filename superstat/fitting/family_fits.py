"""`FamilyFits`: what the results of `fit` and `fit_series` share."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from superstat.errors import InputError
from superstat.fitting.influence import Influence
from superstat.intervals import INTERVAL_COLUMNS, median_interval, named_interval
from superstat.result import ResultMapping
from superstat.sampling.draws import Draws

if TYPE_CHECKING:
    import pandas as pd

_ADVICE = ". Try narrower priors, or another seed."


def problems_of_fit(draws: Draws) -> list[str]:
    """The diagnostics go on to advise settings of `sample`, which a fit does not have."""
    return [
        x if x in draws.sampler_problems else x.split(". ")[0] + _ADVICE for x in draws.problems
    ]


class FamilyFits(ResultMapping[str, Draws]):
    """A mapping from the names of the families, best first, to their posterior `Draws`.

    Attributes:
        ranking: For each family, the `difference` of its score from the highest, the `error` of
            that, and whether it is `plausible`.
    """

    draws: dict[str, Draws]
    notes: list[str]
    seed: int
    influence: Influence | None
    _own_facts: ClassVar[tuple[str, ...]]  # What a subclass adds to `to_dict`.

    def __getitem__(self, family: str) -> Draws:
        if family not in self.draws:
            raise KeyError(f"There is no family {family!r}. The families are {list(self.draws)}.")
        return self.draws[family]

    def __iter__(self) -> Iterator[str]:
        return iter(self.draws)

    def __len__(self) -> int:
        return len(self.draws)

    if TYPE_CHECKING:  # A subclass has each as a field or as a property.

        @property
        def ranking(self) -> "pd.DataFrame": ...
        @property
        def count(self) -> int: ...
        @property
        def resolution(self) -> float: ...
        @property
        def adequate(self) -> bool: ...

    @property
    def best(self) -> str:
        return self.plausible[0]

    @property
    def plausible(self) -> list[str]:
        """The families that the data cannot rule out, best first."""
        flags = zip(self.ranking.index.tolist(), self.ranking["plausible"].tolist(), strict=True)
        return [name for name, is_plausible in flags if is_plausible]

    @property
    def problems(self) -> list[str]:
        """Why the draws of some plausible family cannot be trusted. Empty for a good fit."""
        return [f"{name}: {x}" for name in self.plausible for x in problems_of_fit(self[name])]

    def require_fitted(self, families: str | Iterable[str]) -> list[str]:
        names = [families] if isinstance(families, str) else list(families)
        if unknown := [name for name in names if name not in self]:
            raise InputError(f"The family {unknown[0]!r} was not fitted. These were: {list(self)}.")
        return names

    def summary(self, interval: float = 0.95) -> "pd.DataFrame":
        """The `median`, `lower` and `upper` of each parameter, by family."""
        import pandas as pd

        rows = {
            (family, name): median_interval(site, interval)
            for family, draws in self.items()
            for name, site in draws.items()
        }
        index = pd.MultiIndex.from_tuples(rows, names=["family", "parameter"])
        return pd.DataFrame(list(rows.values()), index, INTERVAL_COLUMNS)

    def tables(self) -> "dict[str, pd.DataFrame]":
        return {"estimates": self.summary(), "ranking": self.ranking.copy()}

    def to_dict(self) -> dict[str, Any]:
        """The conclusions, and each family's parameters, as plain values."""
        data = ("influence", "count", "resolution", "rounding")
        verdicts = ("best", "plausible", "adequate", "converged", "problems")
        return self._values(*data, *self._own_facts, *verdicts, "notes", "seed", "conclusion") | {
            "ranking": self.ranking.to_dict("index"),
            "families": {
                family: {name: named_interval(site) for name, site in draws.items()}
                for family, draws in self.items()
            },
        }
