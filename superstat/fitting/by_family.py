"""What the results of `fit` and `fit_series` share."""

from collections.abc import Iterator, Mapping

from superstat.presentable import Presentable
from superstat.sampling.draws import Draws


class ByFamily(Mapping[str, Draws], Presentable):
    draws: dict[str, Draws]

    # A mapping's own equality would compare arrays for a single truth value.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __getitem__(self, family: str) -> Draws:
        if family not in self.draws:
            raise KeyError(f"There is no family {family!r}. The families are {list(self.draws)}.")
        return self.draws[family]

    def __iter__(self) -> Iterator[str]:
        return iter(self.draws)

    def __len__(self) -> int:
        return len(self.draws)
