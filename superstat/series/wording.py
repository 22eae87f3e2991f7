"""What a `Series` says when it is printed."""

import math
from typing import TYPE_CHECKING

import numpy as np

from superstat.data.timeline import in_time, sample_length
from superstat.fitting.wording import notes_as_lines, wrapped
from superstat.intervals import median_interval
from superstat.text import to_error

if TYPE_CHECKING:
    from superstat.series.result import Series

_SHOWN = ("T", "tau", "T_over_tau", "phi", "shape", "skewness", "feedback", "q", "q_mixing")
_LEAST_MIXING = 1.02  # Of q_mixing.
_MANNERS = {"jumps": "in jumps", "smooth": "smoothly", "scales": "on many time scales"}


def on_time_scale(series: "Series") -> str:
    odds = f"(log Bayes factor against T = 1: {series.log_bayes_factor:,.1f})"
    if series.has_time_scale:
        T, table = f"{_text(series[series.best]['T'])} samples", series.dynamics_ranking
        first, *others = (_MANNERS[name] for name in table.index[table["plausible"]])
        manner = f"It changes {', or perhaps '.join([first, *others])}."
        if length := sample_length(series.beta.index):
            times, unit = in_time(series[series.best]["T"] * length[0], length[1])
            T += f", or {_text(times)} {unit}"
        return f"β changes on a time scale of T = {T} {odds}. {manner}"
    if series.explained_away:
        return "No time scale found: a misfit, below, imitates one. Do not quote T or q."
    is_mixed = median_interval(series[series.best]["q_mixing"])[1] > _LEAST_MIXING
    plain = "a β each" if is_mixed else "a β each, or with one β"
    return f"No time scale found {odds}. The values fit as well with {plain}."


def _on_shares(series: "Series") -> list[str]:
    if len(series.time_scales) == 1:
        return []
    shares = (f"{x:z.0%} at {T:,.0f}" for T, x in series.time_scales["median"].items())
    return [wrapped(f"Shares of β's variance, by time scale: {', '.join(shares)}.")]


def describe(series: "Series") -> str:
    import pandas as pd

    # Without a time scale, T says nothing.
    shown = [name for name in _SHOWN if series.has_time_scale or not name.startswith("T")]
    table = pd.DataFrame(
        {
            family: {"log evidence": f"{row.log_evidence:,.1f} ± {row.error:,.1f}"}
            | {name: _text(series[family][name]) for name in shown if name in series[family]}
            for family, row in series.ranking.iterrows()
        }
    ).fillna("")
    rivals = " or ".join(series.plausible[1:])
    sentences = [
        series.conclusion,
        *(f"NOT CONVERGED, {problem}" for problem in series.problems),
        f"For {series.count:,} {series.local} values the best family is {series.best}"
        + (f", but {rivals} cannot be ruled out." if rivals else "."),
        *(f"MISFIT: {misfit}" for misfit in series.misfits),
        *([] if series.misfits else ["The autocorrelation of |u| agrees with the model."]),
    ]
    doubts = [
        f"{name} did not converge. It is ruled out anyway, but do not quote its estimates."
        for name, draws in series.items()
        if name not in series.plausible and not draws.converged
    ]
    lines = [
        *map(wrapped, sentences),
        "",
        table.reindex(["log evidence", *shown]).dropna().to_string(),
        "Medians, with central 95% intervals.",
        *_on_shares(series),
        *notes_as_lines([*series.notes, *doubts]),
    ]
    return "\n".join(lines)


def _text(values: np.ndarray) -> str:
    median, lower, upper = median_interval(values).tolist()
    width = min(median - lower, upper - median) if math.isfinite(median) else math.inf
    # Over many decades, the lower end would be rounded to 0.
    low = to_error(lower, min(width, lower) if lower > 0 else width)
    return f"{to_error(median, width)} ({low} to {to_error(upper, width)})"
