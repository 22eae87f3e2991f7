"""A result as one HTML page, with its pictures inside it."""

import base64
import io
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from superstat.report.contents import caption_of, conclusion_of, seed_of
from superstat.report.figures import KINDS, new_figure
from superstat.report.files import replacing
from superstat.report.tables import as_cells

_MOST_ROWS, _MOST_OPEN_ROWS = 2000, 30
_DOTS_PER_INCH = 160
_TITLES = {
    "Fit": "Superstatistical fit",
    "Series": "Hidden β and its time scale",
    "MixingFit": "The law of β",
    "Draws": "Posterior draws",
    "Comparison": "Samplers compared",
    "LocalKurtosis": "Local kurtosis",
    "Groups": "Fits by group",
}


def _pictures(result: Any) -> Iterator[dict[str, Any]]:
    for kind, (_, caption) in KINDS[type(result).__name__].items():
        # Kinds without a caption are part of the overview.
        if not caption or not _can_draw(result, kind):
            continue
        figure, image = new_figure(result, kind, {}, Figure), io.BytesIO()
        figure.savefig(image, format="png", dpi=_DOTS_PER_INCH, metadata={"Software": None})
        if kind in ("posterior", "traces") and hasattr(result, "best"):
            caption += f" The family is {result.best}."
        yield {
            "data": base64.b64encode(image.getvalue()).decode(),
            "caption": caption,
            "width": round(100 * figure.get_figwidth()),
        }


def _can_draw(result: Any, kind: str) -> bool:
    if kind == "thresholds":
        return "chi2" in result and result.can_evaluate("chi2")
    return kind != "estimates" or not result.estimates().empty


def write_page(result: Any, path: str | Path, title: str | None, command: str | None) -> None:
    source = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(source)
    name = getattr(result, "name", None)
    with replacing(path) as draft:
        tables = [
            {
                "title": key.replace("_", " ").capitalize(),
                "caption": caption_of(key),
                "cells": as_cells(table.iloc[:_MOST_ROWS]),
                "length": len(table),
                "is_open": len(table) <= _MOST_OPEN_ROWS or key == "groups",
            }
            for key, table in result.tables().items()
            if key != "beta"  # It has a row for each sample, and is plotted.
        ]
        page = template.render(
            title=title or _TITLES[type(result).__name__] + (f": {name}" if name else ""),
            conclusion=conclusion_of(result),
            pictures=list(_pictures(result)),
            tables=tables,
            notes=getattr(result, "notes", []),
            local=getattr(result, "local", None),
            count=getattr(result, "count", None),
            seed=seed_of(result),
            versions=result.versions,
            command=command,
        )
        draft.write_text(page, "utf-8", errors="replace")
