"""A result as one HTML page, with its pictures inside it."""

import base64
import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jinja2 import Environment, StrictUndefined, Template
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from superstat.report.contents import CAPTIONS
from superstat.report.figures import PLOTS, fill
from superstat.report.files import replacing
from superstat.report.formatting import formatted
from superstat.report.layout import set_margins

if TYPE_CHECKING:
    from superstat.result import Result

_MOST_ROWS, _MOST_OPEN_ROWS = 2000, 30
_DOTS_PER_INCH = 160


def _as_png(canvas: FigureCanvasAgg) -> bytes:
    canvas.draw()
    pixels = Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba()).convert(
        "RGB"
    )
    # With 256 colours the file is a third of the size, and much quicker to compress.
    indexed = pixels.quantize(method=Image.Quantize.FASTOCTREE)
    palette = np.reshape(indexed.getpalette() or [], (-1, 3))
    palette[np.asarray(indexed)[0, 0]] = pixels.getpixel((0, 0))  # Else white comes out grey.
    indexed.putpalette(palette.ravel().tolist())
    indexed.save(image := io.BytesIO(), "png", compress_level=2)
    return image.getvalue()


def _pictures(result: "Result") -> Iterator[dict[str, object]]:
    for kind, name in result.plots.items():
        plot, caption = PLOTS[name], PLOTS[name].caption
        if not caption or not result.can_plot(kind):
            continue
        canvas = FigureCanvasAgg(figure := Figure(dpi=_DOTS_PER_INCH))
        figure.set_layout_engine("none")  # Whatever the user's settings say.
        set_margins(fill(figure, plot, plot.panels(result), result))
        if kind in ("posterior", "traces") and hasattr(result, "best"):
            caption += f" The family is {result.best}."
        yield {
            "data": base64.b64encode(_as_png(canvas)).decode(),
            "caption": caption,
            "width": round(100 * figure.get_figwidth()),
        }


def _seed_of(result: "Result") -> int | None:
    draws = getattr(result, "draws", None)
    first = next(iter(draws.values())) if isinstance(draws, dict) else draws
    return getattr(result, "seed", getattr(first, "seed", None))


@cache
def _template() -> Template:
    source = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return Environment(autoescape=True, undefined=StrictUndefined).from_string(source)


def write_page(result: "Result", path: str | Path, title: str | None, command: str | None) -> None:
    name = getattr(result, "name", None)
    with replacing(path) as draft, ThreadPoolExecutor(1) as thread:
        computed = thread.submit(result.tables)  # Much of that is XLA's work, on another core.
        pictures = list(_pictures(result))
        tables = [
            {
                "title": key.replace("_", " ").capitalize(),
                "caption": CAPTIONS.get(key, ""),
                "cells": formatted(table.iloc[:_MOST_ROWS]),
                "length": len(table),
                "is_open": len(table) <= _MOST_OPEN_ROWS or key == "groups",
            }
            for key, table in computed.result().items()
            if key != "beta"  # It has a row for each sample, and is plotted.
        ]
        page = _template().render(
            title=title or result.title + (f": {name}" if name else ""),
            conclusion=repr(result).split("\n\n")[0],
            pictures=pictures,
            tables=tables,
            notes=getattr(result, "notes", []),
            local=getattr(result, "local", None),
            count=getattr(result, "count", None),
            seed=_seed_of(result),
            versions=result.versions,
            command=command,
        )
        draft.write_text(page, "utf-8", errors="replace")
