"""A table by family that waits to be asked for, as pandas' overhead counts over many groups."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class FamilyTable:
    families: list[str]  # Of the rows.
    columns: dict[Hashable, np.ndarray]

    @classmethod
    def of(cls, frame: "pd.DataFrame") -> Self:
        return cls(frame.index.tolist(), {name: own.to_numpy() for name, own in frame.items()})

    @cached_property
    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.columns, pd.Index(self.families, name="family"))

    def where(self, column: str) -> list[str]:
        """The families for which it is true."""
        return [self.families[row] for row in self.columns[column].nonzero()[0]]
