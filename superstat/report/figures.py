"""The kinds of plot that each result has, and their layout in a figure."""

import inspect
import io
from collections.abc import Callable
from pathlib import Path
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from superstat.errors import InputError
from superstat.report import fit_plots, sampler_plots, series_plots
from superstat.report.files import replacing
from superstat.report.style import Panel

_WIDTH, _HEIGHT = 3.9, 3.0  # Of a panel, in inches.
_INCHES_FOR_GROUP = 0.17
DOTS_PER_INCH = 200


class Kind(NamedTuple):
    panels: Callable[..., list[Panel]]
    caption: str


def _fit_overview(fit: Any, families: Any = None, label: str | None = None) -> list[Panel]:
    panels = fit_plots.density(fit, families, label) + fit_plots.survival(fit, families, label)
    panels += fit_plots.ratios(fit, families, label, key=not all(map(fit.can_evaluate, fit)))
    family = "chi2" if "q" in fit.get("chi2", ()) else fit.best
    return panels + sampler_plots.posterior(fit, family=family)[:1]


def _series_overview(
    series: Any, label: str | None = None, start: Any = None, stop: Any = None
) -> list[Panel]:
    return [
        *series_plots.beta(series, label, start, stop),
        *series_plots.autocorrelation(series),
        *sampler_plots.posterior(series, "T"),
    ]


_OF_DRAWS = {
    "posterior": Kind(sampler_plots.posterior, "Posteriors, with medians and 95% intervals."),
    "traces": Kind(sampler_plots.traces, "The lowest and highest chains, and two between them."),
}
# The first kind is the default. Classes go by name, so that a plot imports no other analysis.
KINDS = {
    "Fit": {
        "overview": Kind(
            _fit_overview,
            "(a) The density and (b) the tail of the data, and each family's median with its 95% "
            "band. (c) Observed over expected numbers of values beyond a threshold; a filled "
            "marker is a miss. (d) The posterior of q under χ², or else of the best family's "
            "first parameter, with its median and 95% interval.",
        ),
        "density": Kind(fit_plots.density, ""),
        "survival": Kind(fit_plots.survival, ""),
        "ratios": Kind(fit_plots.ratios, ""),
        "thresholds": Kind(
            fit_plots.thresholds,
            "The χ² family, fitted again to the values beyond each threshold. If it is right, the "
            "estimate stays put.",
        ),
    }
    | _OF_DRAWS,
    "Series": {
        "overview": Kind(
            _series_overview,
            "(a) The series, and (b) β with its 95% band. (c) The autocorrelation of |u|, and the "
            "model's 95% band. (d) The posterior of the time scale T, in samples.",
        ),
        "beta": Kind(series_plots.beta, ""),
        "autocorrelation": Kind(series_plots.autocorrelation, ""),
    }
    | _OF_DRAWS,
    "MixingFit": {
        "density": Kind(fit_plots.mixing, "The density of log β, with its 95% band."),
        "cdf": Kind(fit_plots.mixing_cdf, "The probability below each β, with its 95% band."),
    },
    "Draws": _OF_DRAWS,
    "Comparison": {
        "tails": Kind(sampler_plots.tails, "Upper tails. The bars are 2 Monte Carlo errors."),
        "speed": Kind(sampler_plots.speed, "Warm-up is included, and compilation is not."),
    },
    "LocalKurtosis": {"curve": Kind(series_plots.kurtosis, "The mean kurtosis within windows.")},
    "Groups": {
        "estimates": Kind(
            fit_plots.by_group,
            "Medians and 95% intervals. One is in doubt where its family misses the data, or its "
            "draws did not converge.",
        )
    },
}


def panels_of(result: Any, kind: str | None, options: dict[str, Any]) -> list[Panel]:
    kinds = KINDS[type(result).__name__]
    kind = next(iter(kinds)) if kind is None else kind
    if kind not in kinds:
        raise InputError(f"There is no plot {kind!r} of this result. Choose from {list(kinds)}.")
    allowed = list(inspect.signature(kinds[kind].panels).parameters)[1:]
    if unknown := [name for name in options if name not in allowed]:
        raise InputError(f"The plot {kind!r} takes the options {allowed}, not {unknown[0]!r}.")
    return kinds[kind].panels(result, **options)


def laid_out(result: Any, kind: str | None, count: int, new: Callable[..., Figure]) -> list[Axes]:
    name = type(result).__name__
    if name == "Series" and kind in (None, "overview", "beta"):
        rows = [["values"] * 2, ["beta"] * 2, ["memory", "T"]][: 2 if kind == "beta" else 3]
        heights = [0.6, 0.6, 1][: len(rows)]
        figure = new(figsize=(2 * _WIDTH, _HEIGHT * sum(heights)), layout="constrained")
        mosaic: Any = figure.subplot_mosaic(rows, height_ratios=heights)  # type: ignore[arg-type]
        mosaic["values"].sharex(mosaic["beta"])
        mosaic["values"].tick_params(labelbottom=False)
        return list(mosaic.values())
    columns = count if count < 4 else 2 if count == 4 else 3
    lines = -(-count // columns)
    size = (_WIDTH * columns, _HEIGHT * lines) if count > 1 else (1.25 * _WIDTH, 1.2 * _HEIGHT)
    if name == "Groups" and len(result) <= fit_plots.MOST_NAMED_GROUPS:
        size = (size[0], max(_HEIGHT, 1 + _INCHES_FOR_GROUP * len(result)))
    figure = new(figsize=size, layout="constrained")
    return [figure.add_subplot(lines, columns, i + 1) for i in range(count)]


def new_figure(result: Any, kind: str | None, options: dict, new: Callable[..., Figure]) -> Figure:
    panels = panels_of(result, kind, options)
    all_axes = laid_out(result, kind, len(panels), new)
    for panel, axes, letter in zip(panels, all_axes, ascii_lowercase * len(panels), strict=False):
        panel(axes)
        if len(panels) > 1:
            axes.set_title(f"({letter})", loc="left", fontsize="medium")
    return _figure_of(all_axes[0])


def _figure_of(axes: Axes) -> Figure:
    figure = axes.get_figure(root=True)
    assert figure is not None
    return figure


def draw(result: Any, path: Any, kind: str | None, ax: Any, options: dict[str, Any]) -> Figure:
    forms = FigureCanvasBase.get_supported_filetypes()
    if path is not None and (
        not isinstance(path, str | Path) or Path(path).suffix[1:].lower() not in forms
    ):
        raise InputError(
            f"The first argument is a file to save, such as fit.pdf or fit.png, not {path!r}. "
            f"Give axes as ax=, and as kind= one of {list(KINDS[type(result).__name__])}."
        )
    if ax is not None:
        all_axes = list(np.ravel(ax))
        if not all_axes or not all(isinstance(each, Axes) for each in all_axes):
            raise InputError(f"ax must be matplotlib axes, or a list of them, not {ax!r}.")
        for panel, axes in zip(panels_of(result, kind, options), all_axes, strict=False):
            panel(axes)
        figure = _figure_of(all_axes[0])
    elif path is None:
        from matplotlib import pyplot  # Only a figure that is to be shown needs a backend.

        figure = new_figure(result, kind, options, pyplot.figure)
    else:
        figure = new_figure(result, kind, options, Figure)
    if path is not None:
        with replacing(path) as draft:
            image = io.BytesIO()  # Each of matplotlib's writers fails in its own way on a file.
            figure.savefig(image, dpi=DOTS_PER_INCH, format=Path(path).suffix[1:].lower())
            draft.write_bytes(image.getbuffer())
    return figure
