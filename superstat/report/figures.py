"""The plots by name, and the drawing of one as a figure."""

import inspect
import io
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from pathlib import Path
from string import ascii_lowercase
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from superstat.errors import InputError
from superstat.report import fit_plots, layout, sampler_plots, series_plots
from superstat.report.files import replacing
from superstat.report.style import Panel

if TYPE_CHECKING:
    from superstat.result import Result

_DOTS_PER_INCH = 200


class Plot(NamedTuple):
    panels: Callable[..., list[Panel]]  # Of a result and the plot's options.
    caption: str = ""  # Without one, it is part of an overview, and reports leave it out.
    axes: Callable[[Figure, int, Any], list[Axes]] = layout.grid


PLOTS = {
    "fit_overview": Plot(
        fit_plots.overview,
        "(a) The density and (b) the tail of the data, and each family's median with its 95% "
        "band. (c) Observed over expected numbers of values beyond a threshold; a filled "
        "marker is a miss. (d) The posterior of q under χ², or else of the best family's "
        "first parameter, with its median and 95% interval.",
    ),
    "density": Plot(fit_plots.density),
    "survival": Plot(fit_plots.survival),
    "ratios": Plot(fit_plots.ratios),
    "thresholds": Plot(
        fit_plots.thresholds,
        "The χ² family, fitted again to the values beyond each threshold. If it is right, the "
        "estimate stays put.",
    ),
    "series_overview": Plot(
        series_plots.overview,
        "(a) The series, and (b) β with its 95% band. (c) The autocorrelation of |u|, and the "
        "model's 95% band. (d) The posterior of the time scale T, in samples.",
        layout.timeline,
    ),
    "beta": Plot(series_plots.beta, axes=layout.timeline),
    "autocorrelation": Plot(series_plots.autocorrelation),
    "time_scales": Plot(
        series_plots.time_scales, "The share of β's variance at each time scale, with its 95% band."
    ),
    "kurtosis": Plot(series_plots.kurtosis, "The mean kurtosis within windows."),
    "mixing_density": Plot(fit_plots.mixing, "The density of log β, with its 95% band."),
    "mixing_cdf": Plot(fit_plots.mixing_cdf, "The probability below each β, with its 95% band."),
    "posterior": Plot(sampler_plots.posterior, "Posteriors, with medians and 95% intervals."),
    "traces": Plot(sampler_plots.traces, "The lowest and highest chains, and two between them."),
    "tails": Plot(sampler_plots.tails, "Upper tails. The bars are 2 Monte Carlo errors."),
    "speed": Plot(sampler_plots.speed, "Warm-up is included, and compilation is not."),
    "by_group": Plot(
        fit_plots.by_group,
        "Medians and 95% intervals. One is in doubt where its family misses the data, or its "
        "draws did not converge.",
        layout.line_for_each,
    ),
}


def _plot_of(result: "Result", kind: str | None, options: Mapping[str, object]) -> Plot:
    kinds = list(result.plots)
    kind = kinds[0] if kind is None else kind
    if kind not in kinds:
        raise InputError(f"There is no plot {kind!r} of this result. Choose from {kinds}.")
    plot = PLOTS[result.plots[kind]]
    allowed = list(inspect.signature(plot.panels).parameters)[1:]
    if unknown := [name for name in options if name not in allowed]:
        raise InputError(f"The plot {kind!r} takes the options {allowed}, not {unknown[0]!r}.")
    return plot


def fill(figure: Figure, plot: Plot, panels: list[Panel], result: "Result") -> Figure:
    all_axes = plot.axes(figure, len(panels), result)
    for panel, axes, letter in zip(panels, all_axes, cycle(ascii_lowercase), strict=False):
        panel(axes)
        if len(panels) > 1:
            # Left of the corner it meets no power of ten, so matplotlib need not seek it a place.
            axes.set_title(f"({letter})", loc="left", y=1, ha="right", fontsize="medium")
    return figure


def draw(
    result: "Result",
    path: str | Path | None,
    kind: str | None,
    ax: Axes | Sequence[Axes] | None,
    options: Mapping[str, object],
) -> Figure:
    forms = FigureCanvasBase.get_supported_filetypes()
    if path is not None and (
        not isinstance(path, str | Path) or Path(path).suffix[1:].lower() not in forms
    ):
        raise InputError(
            f"The first argument is a file to save, such as fit.pdf or fit.png, not {path!r}. "
            f"Give axes as ax=, and as kind= one of {list(result.plots)}."
        )
    plot = _plot_of(result, kind, options)
    panels = plot.panels(result, **options)
    if ax is not None:
        all_axes = list(np.ravel(np.array(ax, object)))
        if not all_axes or not all(isinstance(each, Axes) for each in all_axes):
            raise InputError(f"ax must be matplotlib axes, or a list of them, not {ax!r}.")
        for panel, axes in zip(panels, all_axes, strict=False):
            panel(axes)
        figure = all_axes[0].get_figure(root=True)
    elif path is None:
        from matplotlib import pyplot  # Only a figure that is to be shown needs a backend.

        figure = fill(pyplot.figure(layout="constrained"), plot, panels, result)
    else:
        figure = fill(Figure(layout="constrained"), plot, panels, result)
    if path is not None:
        with replacing(path) as draft:
            image = io.BytesIO()  # Each of matplotlib's writers fails in its own way on a file.
            figure.savefig(image, dpi=_DOTS_PER_INCH, format=Path(path).suffix[1:].lower())
            draft.write_bytes(image.getbuffer())
    return figure
