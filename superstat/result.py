"""`Result`: the base of all results. It imports `report/` only when asked to show one."""

import platform
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import superstat
from superstat.errors import ConvergenceWarning
from superstat.spelling import SPELL_OUT

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LIBRARIES = ("jax", "numpyro", "numpy", "scipy", "arviz-stats")
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


@cache
def _installed_versions() -> dict[str, str]:
    own = {"superstat": superstat.__version__, "python": platform.python_version()}
    return own | {name: metadata.version(name) for name in _LIBRARIES}


class Result(ABC):
    """A result prints its conclusion first, and then an empty line.

    Attributes:
        title: Of its report.
        plots: For each `kind` of plot, the default first, its name in `report.figures.PLOTS`.
    """

    title: ClassVar[str]
    plots: ClassVar[Mapping[str, str]]

    @property
    @abstractmethod
    def problems(self) -> list[str]:
        """Why the result cannot be trusted. Empty for a good one."""

    @abstractmethod
    def tables(self) -> "dict[str, pd.DataFrame]":
        """Copies of the main tables, by name. `ss.export` writes them as CSV and LaTeX."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The conclusions and the estimates, as plain values."""

    def _values(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    @property
    def converged(self) -> bool:
        return not self.problems

    def warn_if_unconverged(self, *advice: str, stacklevel: int = 3) -> None:
        if problems := self.problems:
            listed = "".join(f"\n- {line}" for line in (*problems, *advice))
            warnings.warn(f"This fit cannot be trusted:{listed}", ConvergenceWarning, stacklevel)

    def can_plot(self, kind: str) -> bool:
        """False where this result lacks what that plot needs. Its report then leaves it out."""
        return kind in self.plots

    def __str__(self) -> str:
        """With β as "beta" where standard output lacks it, so that `print` cannot fail."""
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        return repr(self).encode(encoding, SPELL_OUT).decode(encoding)

    @cached_property
    def versions(self) -> dict[str, str]:
        """Of the software. A loaded result has those with which it was first saved."""
        return dict(_installed_versions())

    def plot(
        self,
        path: str | Path | None = None,
        *,
        kind: str | None = None,
        ax: "Axes | Sequence[Axes] | None" = None,
        **options: object,
    ) -> "Figure":
        """An overview, or one `kind` of plot. `docs/results.md` lists the kinds and their options.

        Args:
            path: Where to save the figure, as .png, .pdf, .svg or any other form of matplotlib's.
            ax: Axes to draw on, one for each panel that is wanted.
        """
        from superstat.report.figures import draw

        return draw(self, path, kind, ax, options)

    def report(
        self, path: str | Path, title: str | None = None, command: str | None = None
    ) -> None:
        """Write one HTML page that needs no network. `command` is shown as the way to repeat it."""
        from superstat.report.page import write_page

        write_page(self, path, title, command)


class ResultMapping(Result, Mapping[_Key, _Value]):
    # A mapping's own equality would compare arrays for a single truth value.
    __eq__ = object.__eq__
    __hash__ = object.__hash__
