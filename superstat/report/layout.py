"""The size of a figure, and the places of its panels."""

from collections.abc import Sized

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from superstat.report.fit_plots import MOST_NAMED_GROUPS

_WIDTH, _HEIGHT = 3.9, 3.0  # Of a panel, in inches.
_INCHES_FOR_GROUP = 0.17
# In heights of the font: the room above, below and to the right of a panel, and for its y label.
_ABOVE, _BELOW, _RIGHT, _LABEL = 2.0, 3.8, 1.3, 1.9


def grid(figure: Figure, count: int, result: object) -> list[Axes]:
    columns = count if count < 4 else 2 if count == 4 else 3
    lines = -(-count // columns)
    size = (_WIDTH * columns, _HEIGHT * lines) if count > 1 else (1.25 * _WIDTH, 1.2 * _HEIGHT)
    figure.set_size_inches(size)
    return [figure.add_subplot(lines, columns, i + 1) for i in range(count)]


def line_for_each(figure: Figure, count: int, groups: Sized) -> list[Axes]:
    axes = grid(figure, count, groups)
    if len(groups) <= MOST_NAMED_GROUPS:
        figure.set_figheight(max(_HEIGHT, 1 + _INCHES_FOR_GROUP * len(groups)))
    return axes


def timeline(figure: Figure, count: int, result: object) -> list[Axes]:
    """Two wide panels that share their time, and any others side by side below them."""
    heights = [0.6, 0.6, 1] if count > 2 else [0.6, 0.6]
    figure.set_size_inches(2 * _WIDTH, _HEIGHT * sum(heights))
    places = figure.add_gridspec(len(heights), 2, height_ratios=heights)
    values, beta = figure.add_subplot(places[0, :]), figure.add_subplot(places[1, :])
    values.sharex(beta)
    values.tick_params(labelbottom=False)
    return [values, beta, *(figure.add_subplot(places[2, i]) for i in range(count - 2))]


def set_margins(figure: Figure) -> None:
    """From the font and the widest y tick label, at a tenth of a layout engine's cost."""
    font, (width, height) = rcParams["font.size"], 72 * figure.get_size_inches()  # In points.
    places = figure.axes[0].get_gridspec()
    assert places is not None
    lines, columns = places.get_geometry()
    above, below, right = font * _ABOVE, font * _BELOW, font * _RIGHT
    # Heights come first, as they decide the y ticks.
    gap = (above + below) / max(height / lines - above - below, font)
    figure.subplots_adjust(bottom=below / height, top=1 - above / height, hspace=gap)
    reaches = []
    for axes in figure.axes:
        labels = [label for label in axes.get_yticklabels(which="both") if label.get_text()]
        widest = max((label.get_window_extent().width for label in labels), default=0)
        reaches.append(72 * widest / figure.dpi + 1.1 * font)
        # A label with a place of its own spares matplotlib measuring all the ticks again.
        beside = offset_copy(axes.transAxes, figure, x=-reaches[-1], units="points")
        axes.yaxis.set_label_coords(0, 0.5, beside)
        under = offset_copy(axes.transAxes, figure, y=-2.2 * font, units="points")
        axes.xaxis.set_label_coords(0.5, 0, under)
    left = min(max(reaches) + font * _LABEL, 0.7 * width / columns)
    gap = (left + right) / max(width / columns - left - right, font)
    figure.subplots_adjust(left=left / width, right=1 - right / width, wspace=gap)
