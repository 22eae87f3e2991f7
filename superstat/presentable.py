"""The methods by which any result is shown. They reach into `report/` only when called."""

import platform
import sys
from collections.abc import Sequence
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import superstat
from superstat.spelling import SPELL_OUT

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LIBRARIES = ("jax", "numpyro", "numpy", "scipy", "arviz-stats")


@cache
def _installed_versions() -> dict[str, str]:
    own = {"superstat": superstat.__version__, "python": platform.python_version()}
    return own | {name: metadata.version(name) for name in _LIBRARIES}


class Presentable:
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
        **options: Any,
    ) -> "Figure":
        """An overview, or one `kind` of plot. `docs/results.md` lists the kinds and their options.

        Args:
            path: Where to save the figure, as .png, .pdf, .svg or any other form of matplotlib's.
            ax: Axes to draw on, one for each panel that is wanted.
        """
        from superstat.report.figures import draw

        return draw(self, path, kind, ax, options)

    def tables(self) -> "dict[str, pd.DataFrame]":
        """The main tables, by name. `ss.export` writes them as CSV and LaTeX."""
        from superstat.report.contents import tables_of

        return tables_of(self)

    def report(
        self, path: str | Path, title: str | None = None, command: str | None = None
    ) -> None:
        """Write one HTML page that needs no network. `command` is shown as the way to repeat it."""
        from superstat.report.page import write_page

        write_page(self, path, title, command)
