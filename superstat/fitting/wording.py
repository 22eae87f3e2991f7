"""A fit in words, with its conclusion first."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np

from superstat.intervals import median_interval
from superstat.text import to_error

if TYPE_CHECKING:
    from superstat.fitting.influence import Influence
    from superstat.fitting.result import Fit

WIDTH = 100


def estimate(draws: np.ndarray) -> str:
    return interval_text(*median_interval(draws).tolist())


def interval_text(median: float, lower: float, upper: float) -> str:
    """To the digits that the interval justifies."""
    if not upper - lower <= abs(median):
        return f"{median:.3g} ({lower:.3g} to {upper:.3g})"
    texts = [to_error(value, (upper - lower) / 2) for value in (median, lower, upper)]
    return "{} ({} to {})".format(*texts)


def wrapped(text: str, indent: str = "") -> str:
    """Lines break neither in "q = 1.2" nor in an option."""
    text = text.replace(" = ", "\0=\0")
    lines = textwrap.fill(text, WIDTH, subsequent_indent=indent, break_on_hyphens=False)
    return lines.replace("\0", " ")


def notes_as_lines(notes: list[str]) -> list[str]:
    lines = [wrapped(f"- {note}", "  ") for note in notes]
    return ["", *lines] if lines else []


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def worst_miss(fit: "Fit", family: str) -> str:
    checks = fit.tail_check
    misses = checks[(checks.index == family) & checks["miss"]]
    # By Poisson's deviance: neither the far end of the tail nor its bulk always wins.
    observed, expected = misses["observed"], misses["expected"]
    deviance = observed * np.log(np.maximum(observed, 1e-300) / expected) + expected - observed
    row = misses.iloc[int(np.argmax(deviance))]
    number = f"{row.expected:,.0f}" if row.expected >= 10 else f"{row.expected:.2g}"
    return (
        f"it expects {number} values {'above' if row.side == 'upper' else 'below'} "
        f"{row.threshold:.4g}, and there {'is' if row.observed == 1 else 'are'} {row.observed:,.0f}"
    )


def on_influence(influence: "Influence | None") -> list[str]:
    """The sentence that an answer opens with, if there is one."""
    if influence is None:
        return []
    (first, *others), name = influence["values"], influence["parameter"]
    before, after = (
        interval_text(each["median"], each["lower"], each["upper"])
        for each in (influence["with_values"], influence["without_values"])
    )
    start, them = f"One value, {first:.7g}, moves", "it"
    if others:
        start, them = f"Just {len(others) + 1} values, such as {first:.7g}, move", "them"
    return [
        f"{start} {name} by more than its interval: under {influence['family']}, {name} = {before} "
        f"with {them}, and {after} without. What follows is with {them}."
    ]


def conclusion(fit: "Fit") -> str:
    local, best = str(fit.local).partition("(")[0], fit.best
    sentences = [] if fit.converged else ["NOT CONVERGED: do not trust this fit."]
    sentences += on_influence(fit.influence)
    if fit.light_tails:
        sentences.append(
            f"The tails are lighter than those of the {local} law itself. That lies outside "
            "superstatistics: a fluctuating β only makes tails heavier."
        )
    elif fit.has_mixing is False:
        sentences.append(
            f"No sign of superstatistics: a fluctuating β does no better than the plain {local} "
            "law."
        )
    elif len(fit) == 1:
        sentences.append(f"Only {best} was fitted.")
    elif len(fit.plausible) > 1:
        sentences.append(f"The data cannot choose between {listed(fit.plausible)}.")
    else:
        kind = ", which is no superstatistics" if best == "stretched" else ""
        sentences.append(f"The best family is {best}{kind}. The others are ruled out.")
    adequate = [name for name in fit if fit.is_adequate(name)]
    if fit.adequate:
        if fit.has_mixing:
            sentences.append(f"The tails of {best} match the data.")
    elif adequate:
        sentences.append(
            f"The tails of {best} miss the data: {worst_miss(fit, best)}. Those of "
            f"{listed(adequate)} match."
        )
    else:
        sentences.append(f"None fits the tails. {best} comes first, but {worst_miss(fit, best)}.")
    if "q" in fit.get("chi2", ()) and fit.has_mixing:
        sentences.append(f"Under chi2, q = {estimate(fit['chi2']['q'])}.")
        if best != "chi2" and "chi2" not in adequate:
            sentences.append(f"That family is inadequate: {worst_miss(fit, 'chi2')}.")
    return " ".join(sentences)


def describe(fit: "Fit") -> str:
    scores = {}
    for name, row in fit.ranking.iterrows():
        style = ",.0f" if row.error > 10 else ".1f"
        scores[name] = f"{row.difference:{style}} ± {row.error:{style}}" if row.error else "0"
    width, score_width = max(6, *map(len, fit)), max(5, *map(len, scores.values()))
    lines = [
        wrapped(conclusion(fit)),
        "",
        f"{fit.count:,} values; medians with 95% intervals; scores in nats, against the highest",
        f"{'family':<{width}} {'score':>{score_width}}  plausible adequate estimates",
    ]
    for name, row in fit.ranking.iterrows():
        shown = [site for site in fit[name] if site != "q_mixing"]
        # Of a family that is ruled out, one estimate is enough. q is what most users came for.
        shown = shown if row.plausible else shown[: 2 if "b" in shown else 1]
        parts = [f"{site}={estimate(fit[name][site])}" for site in shown]
        plausible, adequate = ("yes" if flag else "no" for flag in (row.plausible, row.adequate))
        start = f"{name:<{width}} {scores[name]:>{score_width}}  {plausible:<9} {adequate:<8} "
        # Lines break between estimates, never within one.
        text = ", ".join(part.replace(" ", "\0") for part in parts)
        text = textwrap.fill(
            text,
            WIDTH,
            initial_indent=start,
            subsequent_indent=" " * len(start),
            break_long_words=False,
            break_on_hyphens=False,
        )
        lines.append(text.replace("\0", " "))
    return "\n".join([*lines, *notes_as_lines(fit.notes)])
